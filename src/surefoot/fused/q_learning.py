"""What SAC and TD3 do between their networks. Arrays are [n, B] with a column for each sample, and padded."""

import math

import numpy as np

from surefoot.fused.compiling import entry
from surefoot.fused.lanes import magnitude, store, zero
from surefoot.fused.matrices import NARROW, exp, load, log, tanh
from surefoot.policy.actions import LOG_SQRT_2PI
from surefoot.policy.heads import LOG_STD_CENTRE, LOG_STD_RADIUS

REAL, SPREAD, OFFSET = range(3)
"""Of a sample [3, n, B]: the action, the tanh that gives the log deviation, and the noise times the deviation."""
_LOG_SCALE = LOG_SQRT_2PI + 2 * math.log(2)


@entry
def squash(outputs: np.ndarray, noise: np.ndarray, sample: np.ndarray, entropy: np.ndarray) -> None:
    """As `policy.heads.Squashed`, from the means and then the spreads. `noise` is [B, n], and `entropy` [1, B]."""
    size, count = noise.shape
    for i in range(count):
        for b in range(size):
            sample[OFFSET, i, b] = noise[b, i]
        sample[OFFSET, i, size:] = 0
    for b in range(0, size, NARROW):
        summed = zero(load(outputs, 0, b))
        for i in range(count):
            drawn, spread = load(sample[OFFSET], i, b), tanh(load(outputs, count + i, b))
            log_std = LOG_STD_CENTRE + LOG_STD_RADIUS * spread
            offset = drawn * exp(log_std)
            raw = load(outputs, i, b) + offset
            flattening = 2 * (magnitude(raw) + log(1 + exp(-2 * magnitude(raw))))
            summed = summed + 0.5 * drawn * drawn + log_std - flattening + _LOG_SCALE
            store(sample[REAL], i, b, tanh(raw))
            store(sample[SPREAD], i, b, spread)
            store(sample[OFFSET], i, b, offset)
        store(entropy, 0, b, summed)


@entry
def squash_back(
    sample: np.ndarray, by_first: np.ndarray, by_second: np.ndarray, temperature: float, deltas: np.ndarray
) -> None:
    """The `deltas` of those outputs, from each twin's derivative by the action, and from the entropy's bonus."""
    count, size = by_first.shape
    for i in range(count):
        for b in range(size):
            real, spread = sample[REAL, i, b], sample[SPREAD, i, b]
            by_raw = (by_first[i, b] + by_second[i, b]) * (1 - real * real) + 2 * temperature * real
            deltas[i, b] = by_raw
            deltas[count + i, b] = (
                (by_raw * sample[OFFSET, i, b] - temperature) * LOG_STD_RADIUS * (1 - spread * spread)
            )


@entry
def fit(value: np.ndarray, target: np.ndarray, by_value: np.ndarray) -> tuple[float, float]:
    """Half the mean squared error, and the mean value. All are [B], and `by_value` gets the first one's derivative."""
    squares = values = 0.0
    for b in range(len(value)):
        error = value[b] - target[b]
        squares, values = squares + error * error, values + value[b]
        by_value[b] = error * np.float32(1 / len(value))
    return 0.5 * squares / len(value), values / len(value)
