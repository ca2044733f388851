"""Typed tables and the SQL engine: what a value means, and where a figure came from."""
