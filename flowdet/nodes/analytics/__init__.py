"""Work on detections."""
