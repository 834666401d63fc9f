"""Adapting a detector to the board's data path."""
