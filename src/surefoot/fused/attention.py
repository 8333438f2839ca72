"""Self-attention within small sets of tokens, and the layer norm around it, on rows that are whole vectors wide.

A tile has a row for each member of each set. Weights are [A, rows * HEADS], so a softmax runs down a column.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from surefoot.fused.compiling import inlined, kernel
from surefoot.fused.lanes import at_least, multiply_add, store, total, zero
from surefoot.fused.matrices import NARROW, dot, exp, load
from surefoot.policy.critics import HEADS, NORM_EPSILON


class Sets(NamedTuple):
    width: int
    member: np.ndarray  # [rows] 0, 1, 2, ...
    token: np.ndarray  # [rows] the row of that member's token
    peers: np.ndarray  # [rows, A] those of its set's tokens
    weights: np.ndarray
    by_weights: np.ndarray  # The derivative of the loss by them, and then by their scores.


@inlined
def add_row(target: np.ndarray, at: int, factor: Any, source: np.ndarray, row: int, width: int) -> None:
    for j in range(0, width, NARROW):
        store(target, at, j, multiply_add(factor, load(source, row, j), load(target, at, j)))


@kernel
def clear(x: np.ndarray, rows: int, width: int) -> None:
    for row in range(rows):
        for j in range(0, width, NARROW):
            store(x, row, j, zero(load(x, row, j)))


@inlined
def normalise(y: np.ndarray, at: int, x: np.ndarray, row: int, width: int) -> Any:
    """y[at] is the layer norm of x[row]. Gives the factor that it scaled by."""
    summed, share = load(x, row, 0), np.float32(1 / width)
    for j in range(NARROW, width, NARROW):
        summed = summed + load(x, row, j)
    mean, squares = total(summed) * share, zero(summed)
    for j in range(0, width, NARROW):
        centred = load(x, row, j) - mean
        squares = multiply_add(centred, centred, squares)
    factor = np.float32(1) / math.sqrt(total(squares) * share + np.float32(NORM_EPSILON))
    for j in range(0, width, NARROW):
        store(y, at, j, (load(x, row, j) - mean) * factor)
    return factor


@inlined
def normalise_back(by_y: np.ndarray, at: int, y: np.ndarray, own: int, width: int) -> tuple[Any, Any]:
    """The `mean` and the `overlap` with which x's derivative is (by_y[at] - mean - overlap * y[own]) * factor."""
    summed = load(by_y, at, 0)
    for j in range(NARROW, width, NARROW):
        summed = summed + load(by_y, at, j)
    share = np.float32(1 / width)
    return total(summed) * share, dot(by_y, at, y, own, 0, width) * share


@kernel
def compare(out: np.ndarray, x: np.ndarray, of_x: np.ndarray, y: np.ndarray, sets: Sets, rows: int) -> None:
    """Within each head, the product of each member's x[of_x] with each of its peers' y."""
    part = sets.width // HEADS
    for row in range(rows):
        for b in range(sets.peers.shape[1]):
            for head in range(HEADS):
                out[b, row * HEADS + head] = dot(x, of_x[row], y, sets.peers[row, b], head * part, (head + 1) * part)


@kernel
def blend(
    x: np.ndarray, of_x: np.ndarray, weights: np.ndarray, y: np.ndarray, sets: Sets, rows: int, to_peers: bool
) -> None:
    """Add to each member's x[of_x] its peers' y, times their weights; or add its x `to_peers` likewise."""
    part = sets.width // HEADS
    for row in range(rows):
        for b in range(sets.peers.shape[1]):
            own, peer = of_x[row], sets.peers[row, b]
            for head in range(HEADS):
                weight = weights[b, row * HEADS + head]
                for j in range(head * part, (head + 1) * part, NARROW):
                    if to_peers:
                        store(y, peer, j, multiply_add(weight, load(x, own, j), load(y, peer, j)))
                    else:
                        store(x, own, j, multiply_add(weight, load(y, peer, j), load(x, own, j)))


@kernel
def softmax(sets: Sets, rows: int) -> None:
    """Turn the products in `sets.weights` into weights."""
    weights, agents, scale = sets.weights, sets.peers.shape[1], 1 / math.sqrt(sets.width)
    for j in range(0, rows * HEADS, NARROW):
        best = load(weights, 0, j)
        summed = zero(best)
        for b in range(1, agents):
            best = at_least(best, load(weights, b, j))
        for b in range(agents):
            odds = exp((load(weights, b, j) - best) * scale)
            summed = summed + odds
            store(weights, b, j, odds)
        for b in range(agents):
            store(weights, b, j, load(weights, b, j) / summed)


@kernel
def softmax_back(sets: Sets, rows: int) -> None:
    weights, by_weights, agents, scale = sets.weights, sets.by_weights, sets.peers.shape[1], 1 / math.sqrt(sets.width)
    for j in range(0, rows * HEADS, NARROW):
        expected = zero(load(weights, 0, j))
        for b in range(agents):
            expected = multiply_add(load(weights, b, j), load(by_weights, b, j), expected)
        for b in range(agents):
            store(by_weights, b, j, load(weights, b, j) * (load(by_weights, b, j) - expected) * scale)
