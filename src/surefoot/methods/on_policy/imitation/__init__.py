"""A start from demonstrations."""
