"""From the evidence to a cause."""
