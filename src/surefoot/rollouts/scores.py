"""What an episode's return counts as, wherever it is shown or acted on. Neither a fault nor a spike may raise it."""

import copy
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from surefoot.config.guard import Guard
from surefoot.envs.batch import DRAW, BatchEnv
from surefoot.guard.incidents import Incident
from surefoot.rollouts.episodes import SUCCESS_METRICS, Episodes
from surefoot.rollouts.levels import MARGIN, QUORUM, Level, huge_beside
from surefoot.runtime.faults import Listener

RECENT_EPISODES = 100
MAJORITY_OF = 9
"""Absurd returns are the task's own if most of so many episodes in a row have one."""


def steady_mean(scores: list[float]) -> float:
    """The mean, with no score above ten times what several others have reached: luck must not end a run."""
    most = MARGIN * sorted(map(abs, scores), reverse=True)[:QUORUM][-1]
    return fmean(min(score, most) for score in scores)


@dataclass
class Scorer:
    """Judges the returns of one group."""

    level: Level = field(default_factory=Level)
    recent: list[float] = field(default_factory=list)
    """Of the latest whole episodes, as the env gave them."""
    episodes: int = 0
    is_doubted: bool = False
    """Whether the returns are made of rewards that no screen has seen, such as those below a clipping wrapper."""

    @property
    def ceiling(self) -> float:
        """A larger return is an outlier, until more episodes have had one like it."""
        if not self.is_doubted or self.episodes < QUORUM:
            return np.inf
        # The first episodes may differ too widely to agree on a level.
        usual = self.level.size or float(np.median(np.abs(self.recent or [0.0])))
        return huge_beside(usual)

    def is_beyond(self, returns: np.ndarray, faulty: np.ndarray) -> np.ndarray:
        """Hear the returns of the episodes that are not `faulty`, and tell which of them are outliers."""
        sound = ~faulty & np.isfinite(returns)
        self._hear(returns[sound])
        return sound & (np.abs(returns) > self.ceiling)

    def judge(self, returns: np.ndarray, faulty: np.ndarray, stands_alone: np.ndarray) -> np.ndarray:
        """The scores of some episodes, with NaN for those that have none.

        A faulty episode counts as the worst recent whole one, or with what it had gathered if that is less. Without a
        whole one it has no score, unless it `stands_alone` because `guard.fault_reward` has put a price on its fault.
        """
        ceiling = self.ceiling
        scores = np.where(np.abs(returns) <= ceiling, returns, np.nan)
        if not faulty.any():
            return scores
        whole = [*(each for each in self.recent if abs(each) <= ceiling), *scores[~faulty & np.isfinite(scores)]]
        if whole:
            scores[faulty] = np.fmin(scores[faulty], min(whole))
        else:
            scores[faulty & ~stands_alone] = np.nan
        return scores

    def _hear(self, returns: np.ndarray) -> None:
        sizes, level = np.abs(returns), self.level
        self.recent = [*self.recent, *returns[-RECENT_EPISODES:].tolist()][-RECENT_EPISODES:]
        if len(larger := np.flatnonzero(sizes > level.size)):
            are_common = np.median(np.abs(self.recent[-MAJORITY_OF:])) > MARGIN * level.size
            claims = {str(self.episodes + index): float(sizes[index]) for index in larger.tolist()}
            level.hear(claims, level.size, bool(are_common))
        self.episodes += len(returns)


class Scoreboard:
    """A `Scorer` for each group."""

    def __init__(self, env: BatchEnv, settings: Guard, report: Listener) -> None:
        self._env, self._settings, self._report = env, settings, report
        self._scorers: dict[str, Scorer] = defaultdict(Scorer)

    def score(self, episodes: Episodes) -> None:
        """Put their scores in the place of the episodes' returns, and take the wins from those that are outliers."""
        if not self._settings.enabled or not len(episodes):
            return
        for group, returns in episodes.returns.items():
            self._scorers[group].is_doubted = self._env.score is not None
            beyond = self._scorers[group].is_beyond(returns, episodes.faulty)
            episodes.outlying = episodes.outlying | beyond
            for value in returns[beyond].tolist():
                self._tell(group, value)
        is_priced = episodes.cut & (self._settings.fault_reward is not None)
        for group, returns in episodes.returns.items():
            episodes.returns[group] = self._scorers[group].judge(returns, episodes.faulty, is_priced)
        episodes.winner[episodes.outlying] = DRAW
        for name, values in episodes.metrics.items():
            values[episodes.outlying] = 0.0 if name in SUCCESS_METRICS else np.nan

    def _tell(self, group: str, value: float) -> None:
        incident = Incident(
            "huge-value",
            f"An episode of {group} returned {value:.3g}, far beyond all others.",
            action=f"Scored it as the worst whole one. Such returns count once {QUORUM} episodes have had them.",
            evidence={"field": "return", "value": value, "group": group},
        )
        self._report(incident, f"huge return {group}")

    def state_dict(self) -> dict[str, Any]:
        return {group: asdict(scorer) for group, scorer in self._scorers.items()}

    def load_state_dict(self, state: Mapping[str, Any], with_recent: bool = True) -> None:
        self._scorers.clear()
        for group, scorer in copy.deepcopy(state).items():
            self._scorers[group] = Scorer(**scorer | {"level": Level(**scorer["level"])})
            if not with_recent:
                self._scorers[group].recent = []
