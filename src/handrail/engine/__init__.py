"""Continuous batching: the one loop that runs every request. Schedule, propose, forward, advance."""
