"""MCP servers other than dAvePi."""
