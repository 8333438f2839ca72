"""Gymnasium's CartPole-v1, compiled."""

PRESETS = {"cartpole": "env:CartPole"}
