"""The ways of learning, one folder for each. None imports another."""
