"""`handrail eval`: scoring answers against gold, and reporting how right they are."""
