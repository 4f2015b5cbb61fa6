"""Alerts: what has changed in a stream or in its errors. docs/monitoring.md has the rules."""
