"""Checks of each node, and of the connections between them."""
