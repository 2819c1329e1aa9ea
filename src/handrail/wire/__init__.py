"""Requests and replies as JSON, to and from ours. Nothing here does any input or output."""
