"""Result files and recordings."""
