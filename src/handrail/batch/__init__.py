"""Users' files in, rows of answers out."""
