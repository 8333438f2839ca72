"""Recorded games: SGF as people save it, and collections of it."""
