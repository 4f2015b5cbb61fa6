"""A job's past, read again from its input in the order of its commit log."""
