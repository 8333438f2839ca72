"""Tells a large number that belongs to a task from one that a failing simulator made: the real one comes again."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surefoot.guard.incidents import Incident
from surefoot.runtime.faults import Listener

MARGIN = 10.0
"""Numbers up to this many times a level count as being of that level."""
QUORUM = 3
"""So many episodes must reach a level, at different times, before it is trusted."""
HUGE, LEAST_HUGE = 100.0, 5000.0
"""An outlier is an incident if it is that many times the usual size, and this large. Tasks often pay 1,000."""
DOUBTFUL, DOUBTFUL_QUORUM = 1e7, 10
"""Beside a number this many times their size, the usual ones vanish in a float32 sum. So it needs more episodes."""
ABSURD = 1e15
"""A doubtful number of this size is a simulator's on its way to infinity, unless most numbers are that large."""
LONG_EPISODE = 1024
"""Each stretch of so many steps counts as an episode of its own, since some envs never end."""
KEPT_CLAIMS = 32


class Course(NamedTuple):
    """Which episode each step of a rollout belongs to."""

    episode: np.ndarray  # [T, N] a number that no other episode of these envs has. The first ones have 0 to N - 1.
    ended: np.ndarray  # [T, N]
    cut: np.ndarray  # [T, N] the step belongs to an episode that a fault ended within this rollout
    clock: int  # Steps of each env before this rollout.


def huge_beside(usual: float) -> float:
    return max(HUGE * usual, LEAST_HUGE)


def absurd_beside(usual: float) -> float:
    return max(DOUBTFUL * usual, ABSURD) if usual else np.inf


def largest(steps: Tensor) -> float:
    least, most = torch.aminmax(steps)
    return max(-least.item(), most.item())


def on_host(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy().astype(np.float64)


def running_away(sizes: np.ndarray, bound: float, course: Course) -> np.ndarray:
    """[T, N] the steps beyond `bound` of the episodes in which the `sizes` only grow from there, a hundredfold."""
    beyond = sizes > bound
    found = np.zeros_like(beyond)
    grows_on = beyond[:-2] & (sizes[:-2] < sizes[1:-1]) & (sizes[1:-1] < sizes[2:])
    for episode in np.unique(course.episode[1:-1][grows_on]).tolist():
        env = episode % sizes.shape[1]
        steps = beyond[:, env] & (course.episode[:, env] == episode)
        own = sizes[steps, env]
        if len(own) > 2 and (np.diff(own) >= 0).all() and own[-1] >= HUGE * own[0]:
            found[steps, env] = True
    return found


@dataclass
class Level:
    """The largest size that several episodes have reached. The fields are JSON values."""

    size: float = 0.0
    claims: dict[str, float] = field(default_factory=dict)
    """The larger sizes that the latest episodes have reached, by episode."""

    def hear(self, claims: dict[str, float], usual: float, are_common: bool) -> None:
        """Take in the largest size of some episodes. An absurd one counts only if most numbers are that large."""
        most = np.inf if are_common else absurd_beside(usual)
        for episode, size in claims.items():
            if size < most:
                self.claims[episode] = max(size, self.claims.get(episode, 0.0))
        sizes = sorted(self.claims.values(), reverse=True)
        doubtful = np.inf if are_common or not usual else DOUBTFUL * max(usual, 1.0)
        for index, top in enumerate(sizes):
            last = index + (DOUBTFUL_QUORUM if top >= doubtful else QUORUM) - 1
            if last < len(sizes) and top <= MARGIN * sizes[last]:
                self.size = max(self.size, sizes[last])
                break
        self.claims = dict([claim for claim in self.claims.items() if claim[1] > self.size][-KEPT_CLAIMS:])

    def review(self, sizes: np.ndarray, bound: float, usual: float, course: Course) -> None:
        """Hear the episodes of a rollout whose `sizes` [T, N] pass `bound`. A size of 0 says nothing."""
        beyond = (sizes > bound) & ~course.cut
        are_common = 2 * beyond.sum() > ((sizes > 0) & ~course.cut).sum()
        if not are_common:  # An episode that is still beyond the bound may be on its way to infinity.
            unsettled = course.episode[-1, beyond[-1] & ~course.ended[-1]]
            beyond &= ~np.isin(course.episode, unsettled) & ~running_away(sizes, bound, course)
        episodes, first, index = np.unique(course.episode[beyond], return_index=True, return_inverse=True)
        peaks = np.zeros(len(episodes))
        np.maximum.at(peaks, index, sizes[beyond])
        by_time: dict[object, tuple[str, float]] = {}
        for episode, peak, t, env in zip(episodes.tolist(), peaks, *np.argwhere(beyond)[first].T, strict=True):
            # One bad tick of a shared simulator reaches all envs at once. But so does the end of their first episodes.
            time = ("end", env) if episode == env and course.ended[t, env] else t
            name = f"{episode}+{course.clock // LONG_EPISODE}"
            if time not in by_time or name not in self.claims:
                by_time[time] = name, float(peak)
        self.hear(dict(by_time.values()), usual, bool(are_common))

    def bound_for(self, sizes: np.ndarray, course: Course) -> float:
        """Up to where `sizes` [T, N] are trusted, having heard them. Their first level is their median."""
        telling = (sizes > 0) & ~course.cut
        if not self.size and telling.any(1).sum() >= QUORUM:
            self.size = float(np.quantile(sizes[telling], 0.5, method="lower"))
        self.review(sizes, MARGIN * self.size, self.size, course)
        return MARGIN * self.size


def tell(
    report: Listener, group: str, name: str, values: np.ndarray, sizes: np.ndarray, *, usual: str, did: str
) -> None:
    """Report the one of `values` [T, N, ...] that has the largest of `sizes`."""
    place = np.unravel_index(sizes.argmax(), sizes.shape)
    t, env, value = int(place[0]), int(place[1]), float(values[place])
    incident = Incident(
        "huge-value",
        f"{'' if '[' in name else 'The '}{name} was {value:.3g} in env {env} of {group}, and is usually {usual}.",
        action=f"{did} A value that is real comes again, and is then taken as it comes.",
        evidence={"field": name, "value": value, "env": env, "group": group},
    )
    report(incident, f"huge-value {group} {name.partition('[')[0]}", t * sizes.shape[1])
