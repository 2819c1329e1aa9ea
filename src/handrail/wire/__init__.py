"""The JSON formats of requests and replies. Nothing here does any input or output."""
