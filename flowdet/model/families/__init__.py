"""Recognising which family a detector belongs to."""
