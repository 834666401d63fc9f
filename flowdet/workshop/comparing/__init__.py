"""Where a model spends its time and loses its accuracy."""
