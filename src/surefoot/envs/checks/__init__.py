"""Holds what a user's env hands over to what its spaces claim."""
