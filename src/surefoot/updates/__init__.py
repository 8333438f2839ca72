"""The one guarded gradient step, and what it asks of a learner."""
