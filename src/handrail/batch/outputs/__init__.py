"""A writer for each kind of table. It runs at the end of a run, on the JSON Lines rows."""
