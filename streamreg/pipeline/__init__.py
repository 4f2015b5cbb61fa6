"""Batches in, predictions out. Nothing here does IO or reads a clock."""
