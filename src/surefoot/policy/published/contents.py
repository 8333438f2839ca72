"""What a reader makes of a published network's file."""

from typing import Any, NamedTuple

import numpy as np

MAX_WIDTH, MAX_BLOCKS = 4096, 256


class BadFile(Exception):
    """Says what is wrong, as the rest of a sentence about the file."""


class Contents(NamedTuple):
    title: str
    """For people."""
    blocks: int
    channels: int
    design: dict[str, Any]
    """JSON values from which the network is built. Its `family` also names the planes that the network takes."""
    weights: dict[str, np.ndarray]
    """By the keys of the network's `state_dict`."""


def numbers(text: bytes, where: str) -> np.ndarray:
    """float32, from decimals with spaces between."""
    try:
        found = np.array(text.split(), np.float64)
    except ValueError:
        raise BadFile(f"is damaged: {where} holds something that is not a number") from None
    return finite(found, where)


def finite(values: np.ndarray, where: str) -> np.ndarray:
    """As float32."""
    if not (np.abs(values) <= np.finfo(np.float32).max).all():
        raise BadFile(f"is damaged: {where} holds a number that is not finite")
    return values.astype(np.float32)


def inverse_deviation(variance: np.ndarray, epsilon: float, where: str) -> np.ndarray:
    if not (variance + epsilon > 0).all():
        raise BadFile(f"is damaged: {where} holds a negative variance")
    return 1 / np.sqrt(variance + epsilon)
