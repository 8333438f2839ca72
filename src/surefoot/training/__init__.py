"""The loop and its parts. Axes: T time, N envs, A agents of a group, B a flat batch."""
