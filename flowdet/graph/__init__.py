"""From a graph file to a checked, frozen plan."""
