"""Alerts: what has changed in a stream or in its errors. docs/alerts.md has the rules."""
