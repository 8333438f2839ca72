"""How far a run has come, when it is done, and where its time goes."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from surefoot.config.schema import Config
from surefoot.rollouts.scores import RECENT_EPISODES, steady_mean


@dataclass
class Progress:
    """Totals over the whole run, across resumes. The fields are JSON values."""

    steps: int = 0
    agent_steps: int = 0
    updates: int = 0
    episodes: int = 0
    cut_episodes: int = 0
    outlying_episodes: int = 0
    """Whole ones that were scored as if cut, for a reward far beyond all others."""
    seconds: float = 0.0
    warm_steps: int = 0
    warm_seconds: float = 0.0
    """Like `warm_steps`, without each process's first update."""
    seconds_in: dict[str, float] = field(default_factory=dict)
    recent_returns: list[float] = field(default_factory=list)
    evaluation: dict[str, Any] | None = None
    """The latest one."""
    finished: bool = False
    """The trainer has nothing left to learn."""
    rating: dict[str, Any] | None = None
    """The `step` and the `elo` of a Game's latest match."""
    lessons_done: int = 0
    """Of the curriculum. The recent returns are all from after the last of them."""
    env_changes: int = 0
    """How often the run has been resumed with other env options."""
    in_last_lesson: bool = True
    wandb_id: str | None = None

    @property
    def recent_return(self) -> float | None:
        return fmean(self.recent_returns) if self.recent_returns else None

    @property
    def steady_return(self) -> float | None:
        """What `best` and `target_return` go by."""
        return steady_mean(self.recent_returns) if self.recent_returns else None

    @property
    def steps_per_second(self) -> float:
        return self.warm_steps / self.warm_seconds if self.warm_steps else self.steps / (self.seconds or 1)

    def add_returns(self, returns: list[float]) -> None:
        scored = [each for each in returns if math.isfinite(each)]
        self.recent_returns = [*self.recent_returns, *scored[-RECENT_EPISODES:]][-RECENT_EPISODES:]

    def forget_scores(self) -> None:
        """Those from other env options say nothing of these."""
        self.recent_returns, self.evaluation = [], None
        self.env_changes += 1

    def enter(self, lessons_done: int, is_last: bool) -> None:
        """Returns from an easier lesson say nothing of this one."""
        if lessons_done != self.lessons_done:
            self.recent_returns = []
        self.lessons_done, self.in_last_lesson = lessons_done, is_last

    def horizon(self, config: Config, steps: int, seconds: float) -> float:
        """The step at which the schedules end, once so many more `steps` and `seconds` have been spent."""
        if limit := config.schedule_steps or config.steps:
            return limit
        if config.minutes is None:
            return math.inf
        return max(self.steps + steps, 1) * 60 * config.minutes / (self.seconds + seconds)

    def share_done(self, config: Config) -> float | None:
        """Toward the nearest limit on steps or time, if there is one."""
        limits = [(self.steps, config.steps), (self.seconds / 60, config.minutes)]
        return max((min(1.0, at / limit) if limit else 1.0 for at, limit in limits if limit is not None), default=None)

    def is_done(self, config: Config) -> bool:
        target, is_due = config.target_return, len(self.recent_returns) == RECENT_EPISODES and self.in_last_lesson
        reached = target is not None and is_due and steady_mean(self.recent_returns) >= target
        return self.finished or reached or self.share_done(config) == 1

    @contextlib.contextmanager
    def timed(self, part: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds_in[part] = self.seconds_in.get(part, 0.0) + time.perf_counter() - start

    def reassign(self, seconds: float, source: str, part: str) -> None:
        """Count some of the time of `source` under `part` instead."""
        self.seconds_in[source] -= seconds
        self.seconds_in[part] = self.seconds_in.get(part, 0.0) + seconds

    def time_shares(self) -> dict[str, float]:
        total = sum(self.seconds_in.values())
        return {part: seconds / total for part, seconds in self.seconds_in.items()}
