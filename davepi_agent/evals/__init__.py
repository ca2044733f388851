"""`davepi-agent eval`: the owner's own questions, asked of their own model and backend."""
