"""From YAML and settings to one flat mapping of nodes."""
