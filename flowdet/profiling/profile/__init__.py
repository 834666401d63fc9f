"""A traced run's steady state, as profile.json, profile.html and trace.json."""
