"""The parts of the worker: its topics, the order of its input, and its state on the broker."""
