"""On-policy learning, as the commands see it."""

import contextlib
from typing import Any

from surefoot.config.layers import Layer
from surefoot.config.schema import Config
from surefoot.guard.incidents import Incident
from surefoot.methods.on_policy.imitation import perceiving
from surefoot.methods.on_policy.learner import PolicyLearner
from surefoot.methods.on_policy.losses import loss_of_first_release
from surefoot.methods.on_policy.ranks.leader import Leader
from surefoot.methods.on_policy.trainer import OnPolicy
from surefoot.methods.on_policy.variants import METHOD, VARIANTS
from surefoot.runs.checkpoints import Checkpoint
from surefoot.runtime.faults import Reporter
from surefoot.sources.making import World
from surefoot.training.env_method import ENV_KEYS, EnvMethod, rebuilt
from surefoot.training.trainer import Trainer
from surefoot.updates.learner import Learner
from surefoot.updates.tracing import saved_minibatch

_ALGORITHM_KEYS = (
    *("optimizer", "gae_lambda", "time_horizon", "epochs", "minibatches", "clip_range", "clip_value", "value_coef"),
    *("entropy_coef", "target_kl", "normalize_advantages", "loss", "decay.clip_range", "decay.entropy_coef"),
)
_KEYS = (
    *ENV_KEYS,
    *(f"algorithm.{key}" for key in _ALGORITHM_KEYS),
    *(f"network.{key}" for key in ("shared", "log_std", "memory", "memory_size", "sequence_length")),
    *("imitation", "workers"),
)


class OnPolicyMethod(EnvMethod):
    name = METHOD
    algorithms = tuple(VARIANTS)

    def keys(self, algorithm: str) -> tuple[str, ...]:
        return _KEYS

    def defaults(self, asked: Config) -> Layer:
        return {}

    def trainer(
        self, config: Config, world: World, reporter: Reporter, resumed: Checkpoint | None, stack: contextlib.ExitStack
    ) -> Trainer[Any]:
        if config.workers > 1:
            return Leader(config, world, reporter, resumed, stack)
        return OnPolicy(config, reporter, resumed, stack, world=world)

    def learner(self, incident: Incident) -> Learner:
        evidence = incident.evidence
        if perceiving.EVIDENCE in evidence:
            return perceiving.PerceptionLearner.rebuilt(incident)
        learner = PolicyLearner(*rebuilt(incident), learning_rate=0.0)
        learner.use_loss(evidence.get("loss") or loss_of_first_release(saved_minibatch(incident)))
        learner.load_coefficients(evidence["coefficients"])
        return learner
