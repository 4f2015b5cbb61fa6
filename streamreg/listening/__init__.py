"""Listening for HTTP, as `serve`, the dashboard and the metrics do."""
