"""Predicts a graph's rate from a table of timings, without running it."""
