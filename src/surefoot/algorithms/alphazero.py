"""AlphaZero's targets and losses (Silver et al. 2017), with KataGo's ownership (Wu 2019). A is the actions."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def legal_log_probabilities(logits: Tensor, legal: Tensor) -> Tensor:
    """[B, A]. Illegal moves get the lowest finite number: with -inf, a target of 0 would make 0 * inf."""
    return logits.masked_fill(~legal, torch.finfo(logits.dtype).min / 2).log_softmax(-1)


def policy_loss(log_probabilities: Tensor, target: Tensor) -> Tensor:
    """[B] the cross-entropy to the search's policy. The target is never divided by its sum, which could be 0."""
    return -(target * log_probabilities).sum(-1)


def outcome_loss(score: Tensor, target: Tensor) -> Tensor:
    """The cross-entropy of tanh(`score`) to a `target` in -1..1, each read as a chance of winning.

    Its minimum is that of the squared error, but its gradient does not vanish where the tanh is wrongly sure.
    """
    return functional.binary_cross_entropy_with_logits(2 * score, (1 + target) / 2, reduction="none")


def value_targets(values: np.ndarray, result: float, trace: float) -> np.ndarray:
    """[T] lambda-returns over a game's search `values` [T]: G[t] = (1 - trace) * values[t] + trace * G[t + 1]."""
    targets, later = np.empty(len(values), np.float32), result
    for t, value in reversed(list(enumerate(values.tolist()))):
        targets[t] = later = (1 - trace) * value + trace * later
    return targets


def elo_difference(points: float, games: int) -> float:
    """The lead that scoring `points` in `games` suggests. One drawn game is added, so that a sweep stays finite."""
    return 400 * math.log10((points + 0.5) / (games - points + 0.5))
