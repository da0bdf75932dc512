"""Pictures of graphs and runs, for notebooks and files. What draws them is imported when first needed."""
