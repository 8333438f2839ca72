"""`evaluate`: the scores of a stored checkpoint."""

from collections.abc import Mapping
from typing import Any

import torch

from surefoot.methods.choice import stored_method
from surefoot.rollouts.policies import main_group
from surefoot.rollouts.rows import SCORES, apart
from surefoot.runs.folder import Folder
from surefoot.runs.trust import granted
from surefoot.runtime.devices import borrowed_torch
from surefoot.sources.stored import opened


def evaluate(
    run: Folder,
    *,
    episodes: int | None = None,
    checkpoint: str | int = "last",
    greedy: bool | None = None,
    opponent: Folder | None = None,
    group: str | None = None,
    trust: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Score a checkpoint (`last`, `best` or a step) as `group`. The result is that of `surefoot eval --json`."""
    with granted(trust):
        return score(run, settings | evaluation_settings(episodes, greedy, opponent), checkpoint, group)


def evaluation_settings(episodes: int | None, greedy: bool | None, opponent: Folder | None) -> dict[str, Any]:
    given = {"eval.episodes": episodes, "eval.greedy": greedy, "eval.opponent": opponent}
    return {key: value for key, value in given.items() if value is not None}


def score(run: Folder, settings: Mapping[str, Any], which: str | int, group: str | None) -> dict[str, Any]:
    with opened(run, settings, which) as found:
        checkpoint, config = found.checkpoint, found.config
        with borrowed_torch(torch.device(config.device), config.seed, config.threads):
            scores = stored_method(checkpoint.record).evaluate(found, main_group(checkpoint, group))
    return scores | {"step": checkpoint.step}


def named_scores(result: Mapping[str, Any]) -> dict[str, float | None]:
    """All the scores of an evaluation, named as its intervals are. An env's own `return` is `env/return`."""
    ours = {name: result[name] for name in SCORES}
    return ours | {apart(name): mean for name, mean in result["metrics"].items()}
