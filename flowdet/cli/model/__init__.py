"""The `flowdet model` subcommands."""
