"""From a SOURCE to a run's settings, and to its env or its game."""
