"""A model: the stages from a block of samples to their predictions."""
