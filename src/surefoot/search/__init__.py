"""Batched tree search over a `Game`."""
