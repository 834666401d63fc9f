"""What a run stores so that --resume can continue it."""
