"""A state: its named parts, and where they are kept."""
