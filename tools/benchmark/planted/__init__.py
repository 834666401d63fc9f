"""Small graphs whose limit is known, because it was put there. The profiler must name it."""
