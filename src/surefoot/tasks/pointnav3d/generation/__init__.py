"""Generated buildings."""
