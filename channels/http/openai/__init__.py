"""The agent as a model, for Open WebUI, LibreChat and any other client of Chat Completions."""
