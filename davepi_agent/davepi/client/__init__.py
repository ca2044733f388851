"""Requests to dAvePi, and the catalog of what it holds."""
