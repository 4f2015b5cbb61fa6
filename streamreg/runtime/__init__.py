"""The worker and its parts: its topics, the order of its input, and its state on the broker."""
