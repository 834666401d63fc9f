"""From a flat graph to checked nodes, in order. It starts in graph.py."""
