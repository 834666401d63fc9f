"""What runs inside a worker, and the fork server that starts workers."""
