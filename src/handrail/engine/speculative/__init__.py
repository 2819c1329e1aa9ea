"""Speculative decoding: propose tokens for the next forward pass to verify.

A draft token is accepted only if it equals the token that is sampled anyway, so no answer changes.
"""
