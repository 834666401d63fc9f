"""Reading still images."""
