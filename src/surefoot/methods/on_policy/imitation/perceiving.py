"""The first stage of a run whose env has a `Perception`: supervised learning, under the usual guard."""

from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor

from surefoot import tasks
from surefoot.algorithms.schedules import Position
from surefoot.config.schema import Algorithm, Config
from surefoot.envs.perception import Perception
from surefoot.guard.incidents import Incident
from surefoot.methods.on_policy.variants import METHOD
from surefoot.rollouts.rows import named
from surefoot.runtime.faults import Reporter
from surefoot.runtime.seeds import derive_seed
from surefoot.updates.adam import FlatAdam, FlatAdamW
from surefoot.updates.guard import UpdateGuard
from surefoot.updates.learner import MAIN, Fields, Learner, autocast
from surefoot.updates.update import Updater

EVIDENCE = "perception"
FIRST_STEPS, MOST_STEPS = 4, 64
"""Gradient steps in one update. They grow, so that a short run has several updates and a long one few rollouts."""
WEIGHT_DECAY, WARM_UP_STEPS, MAX_GRAD_NORM = 0.01, 40, 1.0
STEADY_SHARE = 0.3
"""Of the stage is at the highest learning rate, which then falls in a line to 0."""


class PerceptionLearner(Learner):
    statistics = {MAIN: ("loss",)}

    def __init__(self, network: Any, evidence: dict[str, Any], highest_rate: float = 0.0) -> None:
        super().__init__()
        self.network, self._evidence, self._highest_rate = network, evidence, highest_rate
        self._optimiser = FlatAdamW(network.parameters(), WEIGHT_DECAY, WARM_UP_STEPS)

    @classmethod
    def rebuilt(cls, incident: Incident) -> "PerceptionLearner":
        evidence = incident.evidence[EVIDENCE]
        return cls(tasks.env_class(evidence["source"]).perception_network(evidence["description"]), evidence)

    def optimisers(self) -> dict[str, FlatAdam]:
        return {MAIN: self._optimiser}

    def set_coefficients(self, at: Position, learning_rate_scale: float) -> dict[str, float]:
        self.learning_rate = self._highest_rate * learning_rate_scale * min(1.0, (1 - at.progress) / (1 - STEADY_SHARE))
        return {"learning_rate": self.learning_rate}

    def minibatches(self, batch: Sequence[Fields]) -> Iterable[int]:
        return range(len(batch))

    def take(self, batch: Sequence[Fields], indices: int) -> Fields:
        return batch[indices]

    def loss(self, name: str, minibatch: Fields, precision: str) -> tuple[Tensor, Tensor]:
        network: Any = self.network
        with autocast(self._optimiser.weights.device, precision):
            loss = network.loss(minibatch)
        return loss, loss.detach()[None]

    def description(self) -> dict[str, Any]:
        return {"method": METHOD, EVIDENCE: self._evidence}


class Perceiving:
    def __init__(self, perception: Perception, config: Config, reporter: Reporter) -> None:
        self._perception, self._config, self._reporter = perception, config, reporter
        self.name, self.is_finished = perception.name, False
        self._steps = self._updates = 0
        self._guard: UpdateGuard | None = None
        """It holds many copies of a large network, so it exists only while the stage lasts."""

    def _guarded(self) -> UpdateGuard:
        if self._guard is None:
            perception = self._perception
            config = self._config.model_copy(update={"algorithm": Algorithm(max_grad_norm=MAX_GRAD_NORM)})
            evidence = {"source": config.source, "description": perception.description()}
            learner = PerceptionLearner(perception.network, evidence, perception.course.learning_rate)
            self._guard = UpdateGuard(self.name, Updater(learner, config), config, self._reporter)
        return self._guard

    def learn(self, at: Position) -> dict[str, float]:
        """One update or, once the course is run, the check that ends the stage."""
        perception, course = self._perception, self._perception.course
        progress = max(at.progress / course.share, self._steps / course.steps) if course.share else 1.0
        if progress >= 1:
            self.is_finished, self._guard = True, None
            perception.finish(self._steps or course.steps)
            return {named(self.name, key): value for key, value in perception.scores().items()}
        self._updates += 1
        count = min(FIRST_STEPS * self._updates, MOST_STEPS, course.steps - self._steps)
        batch = perception.minibatches(count, derive_seed(self._config.seed, self.name, self._updates))
        within = Position(round(progress * course.steps), course.steps)
        metrics = self._guarded().attempt(batch, within)
        self._steps += count if metrics else 0
        return {named(self.name, key): value for key, value in metrics.items()}

    def state_dict(self) -> dict[str, Any]:
        """Without the guard's copies, which would triple its size. So no rollback goes back past a resume."""
        guard: Any = self._guard.state_dict() | {"ring": []} if self._guard else None
        return {"is_finished": self.is_finished, "steps": self._steps, "updates": self._updates, "guard": guard}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.is_finished, self._steps, self._updates = state["is_finished"], state["steps"], state["updates"]
        if state["guard"]:
            self._guarded().load_state_dict(state["guard"])
            self._guarded().forget_snapshots()
