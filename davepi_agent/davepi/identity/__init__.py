"""Who may talk to the agent, and each person's link to a dAvePi account."""
