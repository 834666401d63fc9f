"""From files and settings to one flat graph. It starts in compose.py, and runs no node's code."""
