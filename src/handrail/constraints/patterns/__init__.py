"""Regular expressions: parsed, run a character at a time, and searched for a shortest ending."""
