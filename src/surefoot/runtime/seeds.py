"""Seeds for each purpose, and the process-wide generators of Python and NumPy, from which many envs draw."""

import contextlib
import hashlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np


def generators_state() -> dict[str, Any]:
    """As JSON values and arrays."""
    version, words, gauss = random.getstate()
    return {
        "python": [version, np.array(words, np.int64), gauss],
        "numpy": _as_lists(np.random.get_state(legacy=False)),
    }


def _as_lists(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _as_lists(item) for key, item in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def set_generators_state(state: dict[str, Any]) -> None:
    version, words, gauss = state["python"]
    random.setstate((version, tuple(words.tolist()), gauss))
    np.random.set_state(state["numpy"])


@contextlib.contextmanager
def borrowed_generators(seed: int) -> Iterator[None]:
    """Seed both, then give the caller's streams back."""
    theirs = generators_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        yield
    finally:
        set_generators_state(theirs)


def derive_seed(seed: int, *purpose: object) -> int:
    """A seed for one purpose, unrelated to those for others."""
    return int.from_bytes(hashlib.sha256(repr((seed, *purpose)).encode()).digest()[:7], "big")
