"""Pictures from files and streams: images, video, listing and pairing, and generated scenes."""
