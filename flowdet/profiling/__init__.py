"""What a run measured, what limits it, and what a change would give."""
