"""One gradient step of PPO, A2C or REINFORCE: the losses of `algorithms.losses`, with their derivatives."""

import math
from typing import Any, NamedTuple

import numpy as np

from surefoot.algorithms.losses import MAX_LOG_RATIO
from surefoot.fused import heads
from surefoot.fused.compiling import entry, inlined, lesser, share_out
from surefoot.fused.heads import Head
from surefoot.fused.lanes import at_least, if_less, magnitude, store
from surefoot.fused.matrices import NARROW, aligned_zeros, dot, exp, load
from surefoot.fused.mlp import (
    TILE_ROWS,
    Mlp,
    Tile,
    backward,
    forward,
    make_mlp,
    make_tile,
    multiply_adds,
    offsets,
    pack,
    unpack,
)
from surefoot.policy.network import Policy

POLICY_LOSS, VALUE_LOSS, ENTROPY, KL, CLIP_FRACTION, BOUNDED_RATIOS = _STATISTICS = range(6)
WEIGHT, OLD_LOG_PROB, ADVANTAGE, OLD_VALUE, RETURNS, VALUE = _NUMBERS = range(6)
"""The rows of `numbers`, which has a sample in each lane."""
NEGLIGIBLE = 1e-30


class Samples(NamedTuple):
    """Contiguous, and [B, ...]."""

    observation: np.ndarray  # Normalised.
    mask: np.ndarray  # Without rows if there is none.
    action: np.ndarray
    log_prob: np.ndarray
    advantage: np.ndarray
    value: np.ndarray
    returns: np.ndarray
    valid: np.ndarray


class Loss(NamedTuple):
    clip_policy: bool
    clip_value: bool
    clip_range: float
    value_coef: float
    entropy_coef: float


class Sums(NamedTuple):
    """What one thread adds up over its rows. The last two are [..., NARROW], with a sum for each lane."""

    gradient: np.ndarray  # Like `Mlp.forward`.
    log_std_gradient: np.ndarray
    statistics: np.ndarray


@inlined
def _add(sums: Sums, statistic: int, term: Any) -> None:
    store(sums.statistics, statistic, 0, load(sums.statistics, statistic, 0) + term)


@inlined
def _within(x: Any, bound: float) -> Any:
    return if_less(bound, x, bound, at_least(x, -bound))


@inlined
def _actor_loss(head: Head, numbers: np.ndarray, loss: Loss, sums: Sums) -> None:
    """Add up the statistics, and leave the derivatives in `head.scores`."""
    weight, advantage = load(numbers, WEIGHT, 0), load(numbers, ADVANTAGE, 0)
    heads.softmax(head)
    log_prob, entropy = heads.log_prob_and_entropy(head)
    log_ratio = log_prob - load(numbers, OLD_LOG_PROB, 0)
    free = if_less(log_ratio, MAX_LOG_RATIO, 1, 0)
    log_ratio = if_less(MAX_LOG_RATIO, log_ratio, MAX_LOG_RATIO, log_ratio)
    ratio = exp(log_ratio)
    gain, slope = log_prob * advantage, advantage
    if loss.clip_policy:
        gain, held = ratio * advantage, (1 + _within(ratio - 1, loss.clip_range)) * advantage
        held = if_less(loss.clip_range, magnitude(ratio - 1), held, gain)  # Rounding must not count as clipping.
        gain, slope = if_less(held, gain, held, gain), if_less(held, gain, 0, gain * free)
    heads.differentiate(head, 0 - weight * slope, weight * -loss.entropy_coef, sums.log_std_gradient)
    _add(sums, POLICY_LOSS, 0 - weight * gain)
    _add(sums, ENTROPY, weight * entropy)
    _add(sums, KL, weight * (ratio - 1 - log_ratio))
    _add(sums, CLIP_FRACTION, if_less(loss.clip_range, magnitude(ratio - 1), weight, 0))
    _add(sums, BOUNDED_RATIOS, weight * (1 - free))


@inlined
def _critic_loss(numbers: np.ndarray, loss: Loss, sums: Sums) -> None:
    """Add up the loss, and leave its derivative in the place of the value."""
    weight, value, old_value = load(numbers, WEIGHT, 0), load(numbers, VALUE, 0), load(numbers, OLD_VALUE, 0)
    error = slope = value - load(numbers, RETURNS, 0)
    if loss.clip_value:
        held = error - ((value - old_value) - _within(value - old_value, loss.clip_range))
        slope = if_less(magnitude(error), magnitude(held), 0, error)
        error = if_less(magnitude(error), magnitude(held), held, error)
    store(numbers, VALUE, 0, weight * slope * (2 * loss.value_coef))
    _add(sums, VALUE_LOSS, weight * error * error)


@entry
def _differentiate(
    mlp: Mlp,
    head: Head,
    tile: Tile,
    numbers: np.ndarray,
    s: Samples,
    picked: np.ndarray,
    weight: float,
    loss: Loss,
    sums: Sums,
) -> None:
    last = len(mlp.layers)
    for array in (sums.gradient.reshape(-1), sums.log_std_gradient.reshape(-1), sums.statistics.reshape(-1)):
        for j in range(len(array)):
            array[j] = 0
    for first in range(0, len(picked), TILE_ROWS):
        rows = lesser(TILE_ROWS, len(picked) - first)
        for row in range(rows):
            stored, seen = s.observation[picked[first + row]], tile.values[0, row]
            for j in range(len(stored)):
                seen[j] = stored[j]
        forward(mlp, tile, rows, 0, last)
        for start in range(0, rows, NARROW):
            for lane in range(NARROW):
                row = lesser(start + lane, rows - 1)  # Spare lanes repeat a row, with no weight.
                i = picked[first + row]
                heads.take_row(head, lane, tile.values[mlp.actor], row, s.mask, i)
                for k in range(len(head.action)):
                    head.action[k, lane] = s.action[i, k]
                numbers[WEIGHT, lane] = weight * (s.valid[i] & (start + lane < rows))
                numbers[OLD_LOG_PROB, lane], numbers[ADVANTAGE, lane] = s.log_prob[i], s.advantage[i]
                numbers[OLD_VALUE, lane], numbers[RETURNS, lane] = s.value[i], s.returns[i]
                numbers[VALUE, lane] = tile.values[last, row, 0]
            _actor_loss(head, numbers, loss, sums)
            if last > mlp.actor:
                _critic_loss(numbers, loss, sums)
            for lane in range(NARROW):
                tile.deltas[last, start + lane, 0] = numbers[VALUE, lane]  # Replaced below, if there is no critic.
                for j in range(len(head.scores)):
                    tile.deltas[mlp.actor, start + lane, j] = head.scores[j, lane]
        backward(mlp, tile, rows, 0, last, sums.gradient)


class FusedGradient:
    """For a policy that `fusion` accepts. `weights` and `gradient` are flat, in the order of its parameters."""

    def __init__(self, policy: Policy, weights: np.ndarray, gradient: np.ndarray, threads: int) -> None:
        self._mlp, self._weights, self._gradient = make_mlp(policy), weights, gradient
        start, reals = offsets(policy)[policy.actions.log_std], policy.actions.layout.reals
        self._log_std = slice(start, start + reals)
        shapes = (self._mlp.forward.shape, (reals, NARROW), (len(_STATISTICS), NARROW))
        self._sums = [Sums(*map(aligned_zeros, shapes)) for _ in range(threads)]
        self._memory = [
            (heads.make_head(policy.actions), make_tile(self._mlp), aligned_zeros((len(_NUMBERS), NARROW)))
            for _ in range(threads)
        ]
        self._cost = 3 * multiply_adds(self._mlp)
        rows, flags, numbers = np.zeros((0, 0), np.float32), np.zeros((0, 0), bool), np.zeros(0, np.float32)
        nothing = Samples(rows, flags, rows, numbers, numbers, numbers, numbers, flags.ravel())
        self(nothing, np.zeros(0, np.int64), Loss(True, True, 0.0, 0.0, 0.0))  # Compiles.

    @np.errstate(all="ignore")  # A bad number is for the guard to report.
    def __call__(self, samples: Samples, picked: np.ndarray, loss: Loss) -> np.ndarray:
        """Write the gradient of the mean loss of the valid samples among `picked`, and give their mean statistics."""
        pack(self._mlp, self._weights)
        log_std = self._weights[self._log_std]
        weight = 1 / max(1, int(np.count_nonzero(samples.valid.take(picked))))

        def work(thread: int, start: int, stop: int) -> Sums:
            memory, sums = self._memory[thread], self._sums[thread]
            heads.set_noise(memory[0], log_std)
            _differentiate(self._mlp, *memory, samples, picked[start:stop], weight, loss, sums)
            return sums

        total, *others = share_out(work, len(picked), self._cost, len(self._sums))
        for other in others:
            for into, part in zip(total, other, strict=True):
                into += part
        unpack(self._mlp, total.gradient, self._gradient)
        if len(log_std):
            free = log_std == self._memory[0][0].log_std
            self._gradient[self._log_std] = np.where(free, total.log_std_gradient.sum(1), 0)
        return total.statistics.sum(1)


@entry
def norm(flat: np.ndarray) -> float:
    """Not by BLAS, which would wake its threads."""
    whole = len(flat) - len(flat) % NARROW
    rows = flat[:whole].reshape(1, whole)
    squares = dot(rows, 0, rows, 0, 0, whole) if whole else np.float32(0)
    for x in flat[whole:]:
        squares += x * x
    return math.sqrt(squares)


@entry
def adam_step(
    weights: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    steps: np.ndarray,
    scale: float,
    learning_rate: float,
    beta_1: float,
    beta_2: float,
    epsilon: float,
) -> None:
    """`updates.adam.FlatAdam.step` in one pass, for the gradient times `scale`. `steps` is [1]."""
    single = np.float32
    steps[0] += 1
    rate, unbias = single(learning_rate / (1 - beta_1 ** steps[0])), single(1 / (1 - beta_2 ** steps[0]))
    for i in range(len(weights)):
        g = gradient[i] * single(scale)
        # The moments of a dead unit would decay into subnormal numbers, on which many CPUs are very slow.
        first = mean[i] + single(1 - beta_1) * (g - mean[i])
        second = square[i] + single(1 - beta_2) * (g * g - square[i])
        mean[i] = single(0) if abs(first) < single(NEGLIGIBLE) else first
        square[i] = single(0) if second < single(NEGLIGIBLE) else second
        weights[i] -= rate * mean[i] / (math.sqrt(square[i] * unbias) + single(epsilon))
