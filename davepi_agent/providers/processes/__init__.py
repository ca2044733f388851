"""Runs a local model server as a child process."""
