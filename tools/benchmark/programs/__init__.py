"""What is timed. Each module is one program, started afresh for each round with its job as JSON.

A peer's program imports nothing of flowdet, so that it runs in the peers' own interpreter.
"""
