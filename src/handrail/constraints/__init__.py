"""Types, schemas, patterns and grammars, turned into token masks."""
