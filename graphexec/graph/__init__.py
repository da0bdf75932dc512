"""Nodes, functions, op signatures and their proto forms. Nothing here knows how a graph runs."""
