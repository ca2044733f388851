"""What is kept between turns: the store's protocol, the JSON that goes into it, and personal tokens."""
