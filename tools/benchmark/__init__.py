"""flowdet and its peers in turn on the same input: `python -m tools.benchmark [SUITE ...]`."""
