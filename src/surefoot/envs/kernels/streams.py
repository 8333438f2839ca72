"""Counter-based random streams, one for each env, that give the same numbers on any device and thread count.

`uniform` and `below` are rules: call them from a per-env phase.
"""

import numpy as np

from surefoot.envs.batch import Array

KEY_LOW, KEY_HIGH, COUNTER = range(3)
LOW_32_BITS = 0xFFFFFFFF


def new_streams(seed: int, num_envs: int) -> np.ndarray:
    """[N, 3] int64. An env's stream depends on the seed and its index, not on how many envs there are."""
    streams = np.zeros((num_envs, 3), np.int64)
    streams[:, :COUNTER] = np.random.SeedSequence(seed).generate_state(2 * num_envs).reshape(num_envs, 2)
    return streams


def _scramble(x: int) -> int:
    # Both factors are below 2**31, so no product leaves int64, compiled or in plain Python.
    x &= LOW_32_BITS
    x = ((x ^ (x >> 16)) * 0x21F0AAAD) & LOW_32_BITS
    x = ((x ^ (x >> 15)) * 0x735A2D97) & LOW_32_BITS
    return x ^ (x >> 15)


def uniform(streams: Array, e: int, low: float, high: float) -> float:
    """The next number of env `e`, in [low, high)."""
    count = streams[e, COUNTER]
    streams[e, COUNTER] = count + 1
    bits = _scramble(_scramble(count ^ streams[e, KEY_LOW]) + streams[e, KEY_HIGH] + (count >> 32))
    return low + (high - low) * (bits / 2.0**32)


def below(streams: Array, e: int, n: int) -> int:
    """The next number of env `e`, as a whole number in [0, n)."""
    return int(uniform(streams, e, 0.0, 1.0) * n)
