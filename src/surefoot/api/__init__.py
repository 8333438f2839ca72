"""The public verbs. Each settles what was asked for, and hands the work to the run's method."""
