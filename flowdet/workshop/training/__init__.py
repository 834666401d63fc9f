"""DOD, the two-camera detector, and its training: the only part of flowdet that imports torch."""
