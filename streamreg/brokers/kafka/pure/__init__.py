"""The adapter for kafka-python, which is pure Python. docs/internals.md lists its traps."""
