"""A made-up call with its questions, for the demo and for calibrating quantised KV caches."""
