"""What each caller may spend, and what they have."""
