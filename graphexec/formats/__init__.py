"""Files to data and back. Nothing here runs a graph."""
