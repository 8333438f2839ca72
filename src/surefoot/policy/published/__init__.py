"""The networks of other programs, and the readers of their files."""
