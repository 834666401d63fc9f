"""Searches for the fastest layout of a graph, and writes it into the user's file."""
