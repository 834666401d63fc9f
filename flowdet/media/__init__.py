"""Files and streams: images, video, pairing, labels and result formats."""
