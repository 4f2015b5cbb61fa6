"""The default model, which learns its own basis functions. docs/auto.md has the method."""
