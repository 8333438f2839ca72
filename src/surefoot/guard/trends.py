"""Signs that a finite run is being ruined. Each takes one reading per update; its fields are plain JSON values."""

import math
from dataclasses import dataclass, field
from statistics import fmean, pstdev


@dataclass
class Growth:
    """Notices a magnitude that has risen by `factor`, and stayed there.

    The baseline is the lowest level that the magnitude has held, but at least 1: values that start near 0 and climb
    to the scale of the returns are learning, not running away. Levels are medians, so a spike counts for nothing.
    """

    factor: float = 1e4
    window: int = 9
    recent: list[float] = field(default_factory=list)
    baseline: float | None = None
    reported: bool = False

    def update(self, value: float) -> float | None:
        """The growth so far, the first time that it passes `factor`; otherwise None."""
        if self.reported or not math.isfinite(value):
            return None
        self.recent.append(abs(float(value)))
        del self.recent[: -self.window]
        if len(self.recent) < self.window:
            return None
        level = max(sorted(self.recent)[self.window // 2], 1.0)
        self.baseline = min(self.baseline or level, level)
        self.reported = level >= self.factor * self.baseline
        return level / self.baseline if self.reported else None


@dataclass
class Collapse:
    """Notices a policy whose entropy has gone while its return is no better than at the start."""

    share: float = 0.02  # of the highest entropy seen: below this, the policy counts as deterministic
    window: int = 10
    highest_entropy: float = 0.0
    updates_without_entropy: int = 0
    first_returns: list[float] = field(default_factory=list)
    last_returns: list[float] = field(default_factory=list)
    reported: bool = False

    def update(self, entropy: float, episode_return: float | None) -> bool:
        """True once. `entropy` is that of discrete actions; `episode_return` is None if no episode has just ended."""
        if self.reported or not math.isfinite(entropy):
            return False
        self.highest_entropy = max(self.highest_entropy, float(entropy))
        gone = 0 <= entropy < self.share * self.highest_entropy
        self.updates_without_entropy = self.updates_without_entropy + 1 if gone else 0
        if episode_return is not None and math.isfinite(episode_return):
            if len(self.first_returns) < self.window // 2:
                self.first_returns.append(float(episode_return))
            else:
                self.last_returns = [*self.last_returns[1 - self.window :], float(episode_return)]
        if self.updates_without_entropy < self.window or len(self.last_returns) < self.window:
            return False
        # The very first return may be the only one from before a quick policy had learned.
        start = min(self.first_returns[0], fmean(self.first_returns))
        noise = pstdev(self.last_returns) / math.sqrt(self.window)
        self.reported = fmean(self.last_returns) <= start + 2 * noise + 0.05 * abs(start)
        return self.reported
