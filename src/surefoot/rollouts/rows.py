"""The keys of a row of metrics. Whatever an env calls its agents and its figures, they never take the place of ours."""

from typing import Any

import numpy as np

from surefoot.rollouts.episodes import Episodes

_OUR_HEADINGS = ("env", "eval", "curriculum", "league")
SCORES = ("return", "length")


def named(owner: str, key: str) -> str:
    """The key of a figure of a group or a policy."""
    return f"agents/{owner}/{key}" if owner.partition("/")[0] in _OUR_HEADINGS else f"{owner}/{key}"


def apart(name: str, ours: tuple[str, ...] = SCORES) -> str:
    """The name for one of the env's figures, where it stands beside `ours`."""
    return f"env/{name}" if name in ours else name


def episode_metrics(episodes: Episodes, main_group: str) -> dict[str, float]:
    """Means over the episodes that ended in one rollout."""
    columns = {"return": episodes.returns[main_group], "length": episodes.length[~episodes.faulty]}
    columns |= {f"env/{name}": values for name, values in episodes.metrics.items()}
    if len(episodes.returns) > 1:
        columns |= {named(group, "return"): values for group, values in episodes.returns.items()}
    known = {name: values[np.isfinite(values)] for name, values in columns.items()}
    return {name: float(values.mean(dtype=np.float64)) for name, values in known.items() if len(values)}


def evaluation_metrics(evaluation: dict[str, Any]) -> dict[str, float]:
    figures = {name: evaluation[name] for name in SCORES}
    figures |= {apart(name): value for name, value in evaluation["metrics"].items()}
    return {f"eval/{name}": value for name, value in figures.items() if value is not None}
