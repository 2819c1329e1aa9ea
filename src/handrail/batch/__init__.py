"""Offline batch inference, from input files to rows of answers."""
