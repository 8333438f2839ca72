"""Notices the first finite value of each field that lies outside the bounds of its Box."""

import numpy as np
from gymnasium import spaces

from surefoot.envs.batch import Failure, Group
from surefoot.envs.checks.values import LARGEST
from surefoot.envs.spaces import VECTOR, Route, is_image, leaf_name

SMALL = 2**16


def float32_limits(box: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """Flat, and rounded as the values are."""
    low, high = (x.ravel().astype(np.float64).clip(-LARGEST, LARGEST).astype(np.float32) for x in (box.low, box.high))
    return low, high


def _can_be_left(box: spaces.Box) -> bool:
    low, high = float32_limits(box)
    least, most = (0, 255) if box.dtype == np.uint8 and is_image(box) else (-LARGEST, LARGEST)
    return bool((low > least).any() or (high < most).any())


class Bounds:
    """For a group whose arrays are NumPy's."""

    def __init__(self, group: Group) -> None:
        self._group = group
        self._watched: dict[Route, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
        layout = group.observation_layout
        for route, leaf in layout.leaves.items():
            if isinstance(leaf, spaces.Box) and _can_be_left(leaf):
                array = group.observations[layout.images.get(route, VECTOR)]
                values = array.reshape(*group.acting.shape, -1)[..., layout.columns.get(route, slice(None))]
                # Small arrays are compared several times faster if they have the same shape.
                shape = values.shape if values.size <= SMALL else values.shape[-1:]
                low, high = (np.broadcast_to(limit, shape).copy() for limit in float32_limits(leaf))
                self._watched[route] = (values, low, high)

    def report(self, failures: list[Failure]) -> None:
        for route, (values, low, high) in tuple(self._watched.items()):
            if np.count_nonzero(values < low) or np.count_nonzero(values > high):
                self._look_closer(route, failures)

    def _look_closer(self, route: Route, failures: list[Failure]) -> None:
        values, low, high = self._watched[route]
        outside = ((values < low) | (values > high)) & np.isfinite(values) & self._group.acting[..., None]
        outside[[failure.env for failure in failures if not failure.harmless]] = False
        low, high = low.ravel(), high.ravel()
        for env, agent, index in np.argwhere(outside)[:1].tolist():
            place = f"{leaf_name(('observation', *route))}[{index}]"
            message = (
                f"{place} was {values[env, agent, index]:g}, outside its bounds of {low[index]:g} to {high[index]:g}"
            )
            failures.append(Failure(env, "bad-observation", message, harmless=True))
            del self._watched[route]
