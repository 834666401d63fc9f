"""One read-only page about a run while it goes, and the same figures for Prometheus and health checks.

The supervisor only publishes a new state each second. Other threads serve it, so no browser can hold it up.
"""
