"""Keeps one learner sound: redoes, skips or rolls back its updates, and warns of a run that is finite but ruined."""

import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, Protocol

import torch
from torch import Tensor

from surefoot.algorithms.schedules import Position
from surefoot.config.schema import Config
from surefoot.guard.incidents import Incident
from surefoot.guard.trends import Collapse, Growth
from surefoot.runs import trees
from surefoot.training.adam import FlatAdam
from surefoot.training.batches import Batch
from surefoot.training.devices import random_state, set_random_state
from surefoot.training.fault_price import FaultPrice, favour, gain
from surefoot.training.faults import Reporter
from surefoot.training.learner import BadGradient, Learner
from surefoot.training.replay import trace_update
from surefoot.training.scale.ranks import ALONE, Ranks
from surefoot.training.seats import Rollout

RING_SIZE, RING_SPACING = 3, 10
"""Copies to roll back to, and the updates between them."""
RUNAWAY_FACTOR = 100.0
"""The largest weight has run away once it is this many times that of the oldest copy, or of 1."""
RECOVERY_RATE = 1.05
"""What each healthy update gives back to a halved learning rate."""
_WATCHED = {"largest_weight": "The largest weight", "gradient_norm": "The gradient's norm", "value": "The mean value"}


def _largest(state: dict[str, Tensor]) -> float:
    return float(state["weights"].abs().max())


def _bad_estimate(batch: Batch, rollouts: list[Rollout]) -> Incident | None:
    """One such number spreads to every advantage, and the tracer would see only those."""
    for rollout in rollouts:
        if trees.not_finite([rollout.value, rollout.final_value]):
            message = f"A value estimate of {rollout.seat.group.name} was not finite, though it was when it was made."
            return Incident("transient-corruption", message, evidence={"field": "value"})
    if trees.not_finite(batch.fields.get("baseline")):
        message = "A counterfactual value estimate was not finite, though the team's values were."
        return Incident("unknown", message, evidence={"field": "baseline"})
    return None


class Guarded(Protocol):
    """What `UpdateGuard` asks of a learner. `Learner` describes each."""

    device: torch.device
    optimiser: FlatAdam

    def set_coefficients(self, step: int, learning_rate_scale: float, horizon: float) -> dict[str, float]: ...

    def update(self, batch: Any, careful: bool = False) -> dict[str, float]: ...

    def live_state(self) -> dict[str, Tensor]: ...

    def restore(self, snapshot: dict[str, Tensor]) -> None: ...


class UpdateGuard:
    """The responses that do not depend on what is learned. Each rank has its own, and they all respond alike."""

    def __init__(self, name: str, learner: Guarded, config: Config, reporter: Reporter, ranks: Ranks = ALONE) -> None:
        self.name, self.learner, self._config, self._reporter, self._ranks = name, learner, config, reporter, ranks
        self._culprits: list[int] = []
        """The ranks on which the last bad gradient was born."""
        self.learning_rate_scale = 1.0
        self._failures = self._healthy = 0
        self._learning_rate = 0.0
        self._ring = [trees.clone(learner.live_state())]
        self._growth = {key: Growth() for key in _WATCHED}

    def attempt(
        self, batch: Any, at: Position, diagnose: Callable[[Any], Incident], finish: Callable[[], None] = lambda: None
    ) -> dict[str, float]:
        """Update, `finish`, then verify. Whatever happens, the learner is left sound.

        Gives no metrics for a failed update. `diagnose` is then asked about the minibatch that failed.
        """
        learner = self.learner
        metrics = learner.set_coefficients(at.step, self.learning_rate_scale, at.horizon)
        before, self._learning_rate = trees.clone(learner.live_state()), metrics["learning_rate"]
        try:
            metrics |= self._update(batch, before)
            finish()
        except BadGradient as bad:
            self._skip(bad, before, diagnose)
            return {}
        except BaseException:  # The run will save what it can, and half an update has not been verified.
            learner.restore(before)
            raise
        metrics["largest_weight"] = _largest(learner.live_state())
        if self._config.guard.enabled and (incident := self._ranks.first(self._verify())):
            self.roll_back(incident)
            return {}
        if self._ranks.size > 1:
            metrics["realigned"] = self._realign()
        self._failures, self._healthy = 0, self._healthy + 1
        self.learning_rate_scale = min(1.0, self.learning_rate_scale * RECOVERY_RATE)
        if self._healthy % RING_SPACING == 0:
            self._ring = [*self._ring, trees.clone(learner.live_state())][-RING_SIZE:]
        return metrics

    def _realign(self) -> float:
        """1 if the ranks had to take rank 0's state: unlike processors round apart, and so do batch norms."""
        state = self.learner.live_state().values()
        sums = self._ranks.gather(repr(float(sum(tensor.sum(dtype=torch.float64) for tensor in state))))
        if apart := len(set(sums)) > 1:
            self._ranks.align(state)
        return float(apart)

    def _update(self, batch: Any, before: dict[str, Tensor]) -> dict[str, float]:
        random = random_state(self.learner.device)
        try:
            return self.learner.update(batch)
        except BadGradient as bad:
            culprits = bad.ranks
            self.learner.restore(before)
            set_random_state(self.learner.device, random)
        metrics = self.learner.update(batch, careful=True)
        failed = f"The loss or the gradient of {self.name} was not finite"
        if self._config.precision == "float16":
            incident = Incident("half-precision", f"{failed} in float16.", action="Redid the update in float32.")
        else:
            message = f"{failed}, but was when computed again from the same weights and data."
            incident = Incident("transient-corruption", message, action="Used the recomputed update and went on.")
        self._reporter(self._ranks.located(incident, culprits), f"{incident.cause} update {self.name}")
        return metrics

    def _skip(self, bad: BadGradient, before: dict[str, Tensor], diagnose: Callable[[Any], Incident]) -> None:
        assert bad.minibatch is not None
        if runaway := self._ranks.first(self._verify()):  # An earlier step of this update did the harm.
            return self.roll_back(runaway)
        self._culprits = bad.ranks
        incident = diagnose(bad.minibatch)
        self.learner.restore(before)
        incident.action = f"Skipped this update of {self.name} and went on."
        self._fail(incident, f"{incident.cause} {incident.origin} {self.name}")

    def _verify(self) -> Incident | None:
        """The guard's fourth border: the state, before it is saved or published."""
        state = self.learner.live_state()
        floats = [tensor for tensor in state.values() if tensor.is_floating_point()]
        if not torch.stack([(tensor * 0).sum().float() for tensor in floats]).sum().isfinite():
            name = trees.not_finite(state)[0]
            cause = "divergence" if name in ("weights", "mean", "square") else "bad-normaliser-statistics"
            return Incident(
                cause, f"After an update of {self.name}, `{name}` was not finite.", evidence={"field": name}
            )
        now, earlier = _largest(state), _largest(self._ring[0])
        if now <= RUNAWAY_FACTOR * max(earlier, 1.0):
            return None
        rate = self._learning_rate
        message = (
            f"The largest weight of {self.name} grew from {earlier:.3g} to {now:.3g}, at learning rate {rate:.3g}."
        )
        advice = "Lower algorithm.learning_rate, and keep algorithm.max_grad_norm and the normalisers on."
        evidence = {"field": "weights", "before": earlier, "after": now, "learning_rate": rate}
        return Incident("divergence", message, advice, evidence=evidence)

    def roll_back(self, incident: Incident) -> None:
        """Go back past the newest copy, which may already be running away, and halve the learning rate."""
        self._ring = self._ring[:-1] or self._ring
        self.learner.restore(self._ring[-1])
        self.learning_rate_scale /= 2
        self._healthy = 0
        incident.action = f"Rolled {self.name} back to an earlier copy, halved its learning rate and went on."
        self._fail(incident, f"{incident.cause} rollback {self.name}")

    def _fail(self, incident: Incident, key: str) -> None:
        incident.evidence["policy"] = self.name
        self._failures += 1
        if self._failures >= self._config.guard.max_failed_updates:
            self._reporter.stop(incident, f"{self._failures} updates in a row failed")
        self._reporter(incident, key)

    def watch_growth(self, metrics: dict[str, float], keys: tuple[str, ...] = tuple(_WATCHED)) -> None:
        for key in keys:
            if factor := self._growth[key].update(metrics[key]):
                self._reporter.warn("runaway-growth", f"{_WATCHED[key]} of {self.name} has grown {factor:.3g} times.")

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimiser": self.learner.optimiser.state(),
            "ring": self._ring,
            "learning_rate_scale": self.learning_rate_scale,
            "failures": self._failures,
            "healthy": self._healthy,
            "growth": {key: asdict(growth) for key, growth in self._growth.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, tensor in self.learner.optimiser.state().items():
            tensor.copy_(state["optimiser"][name])
        self._ring, self.learning_rate_scale = state["ring"], state["learning_rate_scale"]
        self._failures, self._healthy = state["failures"], state["healthy"]
        self._growth = {key: Growth(**fields) for key, fields in state["growth"].items()}


class Supervisor(UpdateGuard):
    """For a learner on rollouts, which also has normalisers to update and an entropy that may collapse."""

    learner: Learner

    def __init__(self, name: str, learner: Learner, config: Config, reporter: Reporter, ranks: Ranks = ALONE) -> None:
        super().__init__(name, learner, config, reporter, ranks)
        self._collapse = Collapse()
        self.fault_price = FaultPrice()

    def learn(self, batch: Batch, rollouts: list[Rollout], at: Position) -> dict[str, float]:
        def diagnose(minibatch: Batch) -> Incident:
            ranks, culprits = self._ranks, self._culprits
            if incident := ranks.first(_bad_estimate(batch, rollouts)):
                return incident
            ours = ranks.rank == min(culprits, default=0)
            traced = ranks.gather(trace_update(self.learner, minibatch, self._config.algorithm) if ours else None)
            return ranks.located(next(filter(None, traced)), culprits)

        price, policy, has_faults = self.fault_price, self.learner.policy, "blame" in batch.fields
        if has_faults:
            price.weigh(favour, policy, batch, self._ranks)
        metrics = self.attempt(batch, at, diagnose, lambda: self.learner.update_normalisers(rollouts))
        if metrics and has_faults:
            metrics["fault_price"] = price.price
            price.weigh(gain, policy, batch, self._ranks)
            price.adjust()
        return metrics

    def watch_trends(self, metrics: dict[str, float], episode_return: float | None) -> None:
        self.watch_growth(metrics)
        reals = self.learner.policy.actions.layout.reals
        # The entropy of real numbers has no floor at 0, but the width of their noise does.
        spread = math.exp(min(metrics["entropy"] / reals, 50)) if reals else metrics["entropy"]
        if self._collapse.update(spread, episode_return):
            message = (
                f"The entropy of {self.name} has fallen to {metrics['entropy']:.3g}, and its return has not risen."
            )
            self._reporter.warn("policy-collapse", message)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"collapse": asdict(self._collapse), "fault_price": asdict(self.fault_price)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._collapse = Collapse(**state["collapse"])
        self.fault_price = FaultPrice(**state.get("fault_price", {}))
