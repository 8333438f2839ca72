"""Tells a large number that belongs to a task from one that a failing simulator made: the real one comes again."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

MARGIN = 10.0
"""Numbers up to this many times a level count as being of that level."""
QUORUM = 3
"""So many episodes must reach a level before it is trusted."""
ABSURD = 1e7
"""Beside a number this many times their size, the usual ones would vanish in a float32 sum."""
LONG_EPISODE = 1024
"""Where most numbers are large, each stretch of so many steps counts as an episode: some envs never end."""
KEPT_CLAIMS = 32


class Course(NamedTuple):
    """Which episode each step of a rollout belongs to."""

    episode: np.ndarray  # [T, N] an id that no other episode of these envs has
    ended: np.ndarray  # [T, N]
    cut: np.ndarray  # [T, N] the step belongs to an episode that a fault ended within this rollout
    clock: int  # Steps of each env before this rollout.


@dataclass
class Level:
    """The largest size that several episodes have reached. The fields are JSON values."""

    size: float = 0.0
    claims: dict[str, float] = field(default_factory=dict)
    """The larger sizes that the latest episodes have reached, by episode."""

    def hear(self, claims: dict[str, float], usual: float, are_common: bool) -> None:
        """Take in the largest size of some episodes. An absurd one counts only if most numbers are that large."""
        most = np.inf if are_common or not usual else ABSURD * max(usual, 1.0)
        for episode, size in claims.items():
            if size < most:
                self.claims[episode] = max(size, self.claims.get(episode, 0.0))
        sizes = sorted(self.claims.values(), reverse=True)
        alike = (least for largest, least in zip(sizes, sizes[QUORUM - 1 :], strict=False) if largest <= MARGIN * least)
        self.size = max(self.size, next(alike, 0.0))
        self.claims = dict([claim for claim in self.claims.items() if claim[1] > self.size][-KEPT_CLAIMS:])

    def review(self, sizes: np.ndarray, bound: float, usual: float, course: Course) -> None:
        """Hear the episodes of a rollout whose `sizes` [T, N] pass `bound`. A size of 0 says nothing."""
        beyond = (sizes > bound) & ~course.cut
        are_common = 2 * beyond.sum() > ((sizes > 0) & ~course.cut).sum()
        if not are_common:  # An episode that is still beyond the bound may be on its way to infinity.
            unsettled = course.episode[-1, beyond[-1] & ~course.ended[-1]]
            beyond &= ~np.isin(course.episode, unsettled)
        episodes, index = np.unique(course.episode[beyond], return_inverse=True)
        peaks = np.zeros(len(episodes))
        np.maximum.at(peaks, index, sizes[beyond])
        stretch = f"+{course.clock // LONG_EPISODE}" if 2 * beyond.sum() > beyond.size else ""
        claims = {f"{episode}{stretch}": peak for episode, peak in zip(episodes.tolist(), peaks.tolist(), strict=True)}
        self.hear(claims, usual, bool(are_common))
