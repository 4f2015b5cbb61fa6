"""Files and messages to batches, and outcomes back to bytes."""
