"""The nodes from a picture to its boxes and their files, each beside its array code."""
