"""The JSON and event-stream routes."""
