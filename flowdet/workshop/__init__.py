"""What is done to a detector outside a run: scoring, training, quantising, comparing and exporting."""
