"""Forward passes, behind one protocol."""
