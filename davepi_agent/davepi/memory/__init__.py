"""What the agent keeps in dAvePi: persona, skills, notes, and the mirror of its conversations."""
