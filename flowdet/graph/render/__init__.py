"""A plan as a picture, and the node types as a reference and a schema."""
