"""From a graph and what is asked of it, to operations grouped into regions of generated Python."""
