"""Gymnasium and PettingZoo envs as a `BatchEnv`."""
