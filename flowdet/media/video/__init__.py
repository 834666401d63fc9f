"""Reading clips and cameras, and writing MP4."""
