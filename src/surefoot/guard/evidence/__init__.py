"""What was seen of a bad number, from its birth to the harm."""
