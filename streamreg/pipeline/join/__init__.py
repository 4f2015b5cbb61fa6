"""Pairs each label with the record, and the prediction, that waited for it."""
