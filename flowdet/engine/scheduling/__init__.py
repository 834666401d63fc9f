"""The scheduler and its parts: pure state, with no sockets, clock or processes."""
