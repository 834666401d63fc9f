"""Running graphs from Python: the run folder, the run itself, and graphs built in code."""
