"""Reads action masks, in each of the conventions in use, into the full mask of an `ActionLayout`."""

import logging
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from surefoot.envs.checks.values import BadValue, Malformed, as_numbers, describe, spell
from surefoot.envs.spaces import MASK_KEY, ActionLayout, Leaf, Route, follow, leaves, option_counts

OFF, ON, FREE = range(3)
"""What an entry of Gymnasium's mask for a MultiBinary space says of its bit."""
MASKS_WITHOUT_FREEDOM = 200
_NAME = "the action mask"
_log = logging.getLogger("surefoot")


def row_of(batch: Any, row: int) -> Any:
    """One row of arrays [B, ...], which may be nested."""
    if isinstance(batch, Mapping):
        return {key: row_of(value, row) for key, value in batch.items()}
    return tuple(row_of(value, row) for value in batch) if isinstance(batch, tuple) else batch[row]


def _is_nested(mask: Any) -> bool:
    if isinstance(mask, np.ndarray):
        return mask.dtype == object and mask.ndim == 1 and _is_nested(list(mask))
    return isinstance(mask, tuple | list) and any(hasattr(part, "__len__") and np.iterable(part) for part in mask)


def _pieces(mask: Any) -> list[np.ndarray]:
    if _is_nested(mask):
        return [piece for part in mask if part is not None for piece in _pieces(part)]
    return [as_numbers(mask, _NAME)]


def _as_allowed(entries: np.ndarray) -> np.ndarray:
    if entries.dtype == bool:
        return entries
    allowed = entries == 1
    if np.count_nonzero(allowed) != np.count_nonzero(entries):
        odd = entries[~allowed & (entries != 0)][0]
        raise BadValue(f"The action mask held {spell(odd.item())}, where 1 allows and 0 forbids")
    return allowed


def _masked_leaves(space: spaces.Space, route: Route) -> tuple[dict[Route, Leaf], dict[Route, Leaf]]:
    """The choices and the bits."""
    found = dict(leaves(space, route))
    choices = {r: x for r, x in found.items() if isinstance(x, spaces.Discrete | spaces.MultiDiscrete)}
    return choices, {r: x for r, x in found.items() if isinstance(x, spaces.MultiBinary)}


def _entries(leaf: Leaf) -> int:
    return math.prod(leaf.shape) if isinstance(leaf, spaces.MultiBinary) else int(option_counts(leaf).sum())


def can_show_free(leaf: Leaf) -> bool:
    if isinstance(leaf, spaces.Box):
        return bool(leaf.high.max() >= FREE)
    return not isinstance(leaf, spaces.MultiBinary) and bool(option_counts(leaf).max() > FREE)


def mask_route(observation_space: spaces.Space) -> Route:
    """Where the space has a mask. Empty if it has none."""
    routes = (route[: route.index(MASK_KEY) + 1] for route, _ in leaves(observation_space) if MASK_KEY in route)
    return min(routes, key=len, default=())


class MaskReader:
    """For an env whose own spaces may list their keys in another order than `layout` does."""

    def __init__(self, layout: ActionLayout, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self._layout, self._space = layout, action_space
        self._starts: dict[Route, int] = {}
        choices, bits = _masked_leaves(layout.space, ())
        start = 0
        for route, leaf in {**choices, **bits}.items():
            self._starts[route], start = start, start + _entries(leaf)
        self._is_plain = not bits and list(choices) == list(_masked_leaves(action_space, ())[0])
        self.route = mask_route(observation_space)
        shown = (leaf for route, leaf in leaves(observation_space) if MASK_KEY in route)
        self._shown_as_states = any(map(can_show_free, shown))
        self._without_freedom = 0.0

    def in_observation(self, observation: Any) -> Any:
        if isinstance(observation, Mapping) and MASK_KEY in observation:
            return observation[MASK_KEY]
        return follow(observation, self.route) if self.route else None

    def read(self, mask: Any, observed: bool = False) -> np.ndarray:
        """[full_mask_size] true where allowed. `observed` says that the mask is part of the observation."""
        if self._is_plain and type(mask) is np.ndarray and mask.shape == (self._layout.mask_size,):
            return _as_allowed(as_numbers(mask, _NAME))
        allowed = np.ones(self._layout.full_mask_size, bool)
        for route, leaf, entries in self._split(self._space, mask, ()):
            start, size = self._starts[route], _entries(leaf)
            if isinstance(leaf, spaces.MultiBinary):
                may_clear, allowed[start : start + size] = self._bits(entries, size, observed)
                allowed[start + self._layout.bits :][:size] = may_clear
            else:
                allowed[start : start + size] = _as_allowed(entries)
        return allowed

    def _split(self, space: spaces.Space, mask: Any, route: Route) -> Iterator[tuple[Route, Leaf, np.ndarray]]:
        """The flat entries for each leaf that `mask` speaks of."""
        if mask is None:
            return
        if isinstance(mask, Mapping):
            if not isinstance(space, spaces.Dict) or not mask.keys() <= space.spaces.keys():
                raise Malformed(f"{_NAME} has the keys {list(mask)}, but the action space is {space}")
            for key, part in mask.items():
                yield from self._split(space[key], part, (*route, key))
        elif isinstance(space, spaces.Tuple) and _is_nested(mask) and len(mask) == len(space.spaces):
            for index, part in enumerate(mask):
                yield from self._split(space[index], part, (*route, index))
        elif route == () or not isinstance(space, spaces.Box):
            yield from self._split_flat(space, mask, route)

    def _split_flat(self, space: spaces.Space, mask: Any, route: Route) -> Iterator[tuple[Route, Leaf, np.ndarray]]:
        choices, bits = _masked_leaves(space, route)
        counts = [int(n) for leaf in choices.values() for n in option_counts(leaf)]
        bit_count, pieces = sum(map(_entries, bits.values())), _pieces(mask)
        size, plain = sum(piece.size for piece in pieces), sum(counts) + bit_count
        if size not in (plain, plain + bit_count):
            raise Malformed(f"{_NAME} has {size} entries, but {space} needs {plain}")
        lengths = [piece.size for piece in pieces]
        if len(pieces) == 1 and pieces[0].ndim > 1:
            lengths = [pieces[0].shape[-1]] * (size // pieces[0].shape[-1])
        if len(counts) > 1 and not bits and len(lengths) > 1 and not set(np.cumsum(lengths)) <= set(np.cumsum(counts)):
            raise Malformed(f"{_NAME} is {describe(mask)}, whose parts do not have the {counts} entries of {space}")
        flat, start = np.concatenate([piece.ravel() for piece in pieces]), 0
        for leaf_route, leaf in {**choices, **bits}.items():
            stop = start + _entries(leaf) * (2 if leaf_route in bits and size > plain else 1)
            yield leaf_route, leaf, flat[start:stop]
            start = stop

    def _bits(self, entries: np.ndarray, count: int, observed: bool) -> tuple[Any, np.ndarray]:
        """Which bits may be clear, and which may be set."""
        if len(entries) == 2 * count:  # sb3-contrib's (off, on) pair for each bit.
            allowed = _as_allowed(entries)
            return allowed[0::2], allowed[1::2]
        as_states = self._shown_as_states if observed and self.route else entries.dtype.kind in "iu"
        if not as_states or entries.dtype == bool:
            return True, _as_allowed(entries)
        if not (known := np.isin(entries, (OFF, ON, FREE))).all():
            raise BadValue(f"The action mask held {spell(entries[~known][0].item())}, where a bit's entry is 0, 1 or 2")
        self._without_freedom += -math.inf if (entries == FREE).any() else 1
        if self._without_freedom == MASKS_WITHOUT_FREEDOM:
            _log.warning(
                "The action mask leaves no bit free: in Gymnasium's masks of integers, 0 clears a bit, 1 sets it and "
                "2 leaves it free. If 1 is meant to allow a bit, give the mask as booleans."
            )
        return entries != ON, entries != OFF
