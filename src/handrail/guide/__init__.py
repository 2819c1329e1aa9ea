"""Guided decoding: one answer under its compiled constraint, with masks, forced tokens and rollback."""
