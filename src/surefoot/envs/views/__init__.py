"""A `BatchEnv` as a Gymnasium or a PettingZoo env."""
