"""The one loop that runs every job: plan, forward, advance."""
