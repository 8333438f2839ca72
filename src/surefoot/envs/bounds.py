"""Notices the first finite value of each field that lies outside the bounds of its Box."""

import numpy as np
from gymnasium import spaces

from surefoot.envs.batch import Failure, Group
from surefoot.envs.spaces import VECTOR, Route, leaf_name
from surefoot.envs.values import LARGEST


def _limits(box: spaces.Box) -> tuple[np.ndarray, np.ndarray] | None:
    """As float32, in which the values are held. None if no value of the Box's type can lie outside."""
    low, high = box.low.ravel().astype(np.float64), box.high.ravel().astype(np.float64)
    widest = (0, 255) if box.dtype == np.uint8 and len(box.shape) > 1 else (-LARGEST, LARGEST)
    if (low <= widest[0]).all() and (high >= widest[1]).all():
        return None
    return low.clip(-LARGEST, LARGEST).astype(np.float32), high.clip(-LARGEST, LARGEST).astype(np.float32)


class Bounds:
    """For a group whose arrays are NumPy's."""

    def __init__(self, group: Group) -> None:
        self._group = group
        self._watched: dict[Route, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
        layout = group.observation_layout
        for route, leaf in layout.leaves.items():
            if isinstance(leaf, spaces.Box) and (limits := _limits(leaf)):
                array = group.observations[layout.images.get(route, VECTOR)]
                values = array.reshape(*group.acting.shape, -1)[..., layout.columns.get(route, slice(None))]
                self._watched[route] = (values, *limits)

    def report(self, failures: list[Failure]) -> None:
        for route, (values, low, high) in tuple(self._watched.items()):
            if np.count_nonzero(values < low) or np.count_nonzero(values > high):
                self._look_closer(route, failures)

    def _look_closer(self, route: Route, failures: list[Failure]) -> None:
        values, low, high = self._watched[route]
        outside = ((values < low) | (values > high)) & np.isfinite(values) & self._group.acting[..., None]
        outside[[failure.env for failure in failures if not failure.harmless]] = False
        for env, agent, index in np.argwhere(outside)[:1].tolist():
            place = f"{leaf_name(('observation', *route))}[{index}]"
            message = (
                f"{place} was {values[env, agent, index]:g}, outside its bounds of {low[index]:g} to {high[index]:g}"
            )
            failures.append(Failure(env, "bad-observation", message, harmless=True))
            del self._watched[route]
