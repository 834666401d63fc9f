"""All that differs by operating system. It imports nothing else of flowdet, so any layer may use it."""
