"""A model's files, whichever backend runs it: finding and reading them, and caching what is built."""
