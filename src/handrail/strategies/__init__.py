"""Strategies: decoding methods that run child requests. `registry.py` lists them."""
