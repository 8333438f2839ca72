"""ML-Agents' trainer files."""
