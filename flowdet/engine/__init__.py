"""Runs a plan: the scheduler, shared memory, workers and the executors that drive them."""
