"""Ways to look at a model: in a terminal, on a page, or through metrics."""
