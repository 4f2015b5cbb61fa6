"""The adapter for kafka-python, which is pure Python. docs/brokers.md lists its traps."""
