"""Which settings to try next, and which trials to give up."""

from dataclasses import dataclass
from typing import Any

from surefoot.errors import import_extra
from surefoot.sweeps.ledger import Trial
from surefoot.sweeps.space import Space

RANDOM_TRIALS, UNPRUNED_TRIALS = 8, 3
"""So many come first, to give the sampler and the pruner something to go by."""
DRAWS_FOR_NEW_SETTINGS = 1000


@dataclass(frozen=True)
class Goal:
    metric: str
    minimize: bool

    def doubt(self, trial: Trial, rung: int) -> float:
        """The share of cut episodes, where they may have flattered the score. They can only lower a return."""
        return 0.0 if self.metric == "return" and not self.minimize else trial.cut(rung)


class Grid:
    rungs = [1.0]

    def __init__(self, space: Space) -> None:
        self._space = space

    def propose(self, trials: list[Trial]) -> dict[str, Any]:
        tried = {repr(trial.settings) for trial in trials}
        return next(settings for settings in self._space.grid() if repr(settings) not in tried)

    def gives_up(self, trial: Trial, trials: list[Trial]) -> bool:
        return False


class Optuna:
    """TPE sampling and median pruning. The study is built afresh from the trials, so there is no second record."""

    rungs = [0.25, 0.5, 1.0]

    def __init__(self, space: Space, goal: Goal) -> None:
        self._optuna = optuna = import_extra("optuna", "optuna")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space, self._goal, kinds = space, goal, optuna.distributions
        # Choices go by their position, because Optuna's categories cannot be lists.
        self._axes = {key: kinds.CategoricalDistribution(range(len(each))) for key, each in space.choices.items()}
        for key, (low, high, log) in space.ranges.items():
            self._axes[key] = (kinds.IntDistribution if isinstance(low, int) else kinds.FloatDistribution)(
                low, high, log
            )

    def propose(self, trials: list[Trial]) -> dict[str, Any]:
        """The sampler likes to repeat its best whole numbers and choices, which would only repeat that run."""
        study, tried = self._study(trials), [repr(trial.settings) for trial in trials]
        for _ in range(DRAWS_FOR_NEW_SETTINGS):
            if repr(settings := self._ask(study)) not in tried:
                break
            study.sampler = self._optuna.samplers.RandomSampler(seed=len(study.get_trials(deepcopy=False)))
        return settings

    def _ask(self, study: Any) -> dict[str, Any]:
        asked, choices = study.ask(self._axes).params, self._space.choices
        return {
            key: choices[key][value] if key in choices else self._rounded(key, value) for key, value in asked.items()
        }

    def _rounded(self, key: str, value: float) -> float:
        """To digits that somebody could type, while a narrow range keeps enough of them."""
        low, high, _ = self._space.ranges[key]
        typed = (float(f"{value:.{digits}g}") for digits in range(3, 18))
        close = next(each for each in typed if abs(each - value) <= (high - low) / 500)
        return value if isinstance(value, int) else min(max(close, low), high)

    def gives_up(self, trial: Trial, trials: list[Trial]) -> bool:
        study = self._study(trials)
        return study.pruner.prune(study, study.trials[trial.number])

    def _study(self, trials: list[Trial]) -> Any:
        optuna = self._optuna
        study = optuna.create_study(
            direction="minimize" if self._goal.minimize else "maximize",
            sampler=optuna.samplers.TPESampler(seed=len(trials), n_startup_trials=RANDOM_TRIALS),
            pruner=optuna.pruners.MedianPruner(n_startup_trials=UNPRUNED_TRIALS),
        )
        study.add_trials(map(self._frozen, trials))
        return study

    def _frozen(self, trial: Trial) -> Any:
        """One that diverged, or whose score is in doubt, counts as pruned before its first score.

        Optuna would learn nothing from a failed one.
        """
        states, space, metric = self._optuna.trial.TrialState, self._space, self._goal.metric
        rungs = range(trial.rung + 1)
        unsound = trial.status in ("diverged", "failed") or any(self._goal.doubt(trial, rung) for rung in rungs)
        sound_end = states.PRUNED if unsound else states.COMPLETE
        state = {"done": sound_end, "running": states.RUNNING}.get(trial.status, states.PRUNED)
        means = {rung: trial.mean(metric, rung) for rung in rungs if trial.scores(metric, rung) and not unsound}
        return self._optuna.trial.create_trial(
            state=state,
            params={key: space.position(key, x) if key in space.choices else x for key, x in trial.settings.items()},
            distributions=self._axes,
            value=means[trial.rung] if state == states.COMPLETE else None,
            intermediate_values=means,
        )
