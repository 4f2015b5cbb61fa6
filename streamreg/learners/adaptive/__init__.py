"""The adaptive models, and the parts that they share. docs/adaptive.md gives the design."""
