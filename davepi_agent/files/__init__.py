"""Files that people send: reading them, and what the model and the tools get of each."""
