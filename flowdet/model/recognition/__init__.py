"""Working out which family a model file belongs to, and checking the guess."""
