"""What runs a turn: the agent, the loop, conversations, prompts and approvals."""
