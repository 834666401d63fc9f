"""Which programs meet, on what input, and the targets that their figures are held to."""
