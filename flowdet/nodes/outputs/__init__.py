"""Results as files, pictures, video and messages."""
