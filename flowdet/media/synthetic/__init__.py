"""Generated scenes, so that graphs run without any data."""
