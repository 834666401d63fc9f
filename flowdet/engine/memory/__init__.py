"""Shared memory: the one file behind it, and the pool of buffers cut from that."""
