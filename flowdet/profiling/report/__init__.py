"""A run's rates, loads and verdict, for report.json and the terminal."""
