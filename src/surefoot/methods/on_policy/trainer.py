"""On-policy training as the loop sees it: a collector, a guarded learner for each policy, perhaps a league."""

import contextlib
from typing import Any

import numpy as np
import torch

from surefoot.algorithms.schedules import Position
from surefoot.config.schema import Config
from surefoot.envs.batch import require_memory
from surefoot.envs.kernels.compiled import CompiledEnv
from surefoot.errors import UsageError
from surefoot.fused.coverage import fusion
from surefoot.methods.on_policy.batches import Batch, Extra, make_batch
from surefoot.methods.on_policy.imitation.perceiving import Perceiving
from surefoot.methods.on_policy.imitation.stages import IMITATION, WARM_UP, Stages
from surefoot.methods.on_policy.learner import PolicyLearner
from surefoot.methods.on_policy.losses import CRITIC_ONLY, KL_REGULARISED, PLAIN
from surefoot.methods.on_policy.pooled_collector import PooledCollector
from surefoot.methods.on_policy.recovery import Recovery
from surefoot.methods.on_policy.variants import METHOD, VARIANTS
from surefoot.policy.network import Design, Policy
from surefoot.rollouts.buffers import Rollout, training_bytes
from surefoot.rollouts.collector import Collector, Experience
from surefoot.rollouts.policies import loss_of
from surefoot.rollouts.rows import named
from surefoot.runs import trees
from surefoot.runs.checkpoints import Checkpoint
from surefoot.runtime.faults import Reporter
from surefoot.runtime.launch import ranks_here
from surefoot.runtime.ranks import ALONE, Ranks
from surefoot.sources.making import World
from surefoot.training.env_trainer import EnvTrainer
from surefoot.updates.update import Updater

COPIES_FOR_OUTCOMES = 3
"""Of what `training_bytes` counts, when there are also the last observations and the next ones."""


class OnPolicy(EnvTrainer):
    method, trains_perception = METHOD, True
    recoveries: dict[str, Recovery]

    def __init__(
        self,
        config: Config,
        reporter: Reporter,
        resumed: Checkpoint | None,
        stack: contextlib.ExitStack,
        *,
        world: World | None = None,
        ranks: Ranks = ALONE,
    ) -> None:
        design = Design(VARIANTS[config.algorithm.name].critic)
        super().__init__(config, reporter, resumed, stack, design=design, world=world, ranks=ranks)
        self._resumed = resumed
        self._require_room()
        self.recoveries = {name: self._recovery_of(name, policy) for name, policy in self.learning.items()}
        # This comes first, so that what the extras record of a script is the same on a resume after the imitation.
        self._take_collector(self._make_collector())
        self._perceiving = Perceiving(self.env.perception, config, reporter) if self.env.perception else None
        self.stages = None
        if config.imitation:
            saved = resumed.state()["trainer"].get("phases") if resumed else None
            if resumed and not saved:
                raise UsageError("imitation cannot be added on resume. Start a new run, with init_from=DIR.")
            self.stages = Stages(config.imitation, config, self.env, self.learning, reporter=reporter, resumed=saved)
        is_idle = all(fusion(policy, config).leaves_torch_idle for policy in self.policies.values())
        has_extras = any(own.rewards.models or own.cloning for own in self._configs.values())
        if is_idle and not (self.stages or has_extras) and isinstance(self.env, CompiledEnv):
            # After each of its operations torch's threads spin for a while, on the cores that the kernels need.
            torch.set_num_threads(1)

    def _require_room(self) -> None:
        config = self._config
        sharing = ranks_here(self._ranks.size) if config.device == "cpu" else 1
        size = sum(training_bytes(group, self.env.num_envs, self._configs[group.policy]) for group in self.groups)
        size *= COPIES_FOR_OUTCOMES if self._needs_outcomes else 1
        require_memory(sharing * size, config.num_envs, config.device)
        for group in self.groups:
            agents = group.agents if self.policies[group.policy].spec.critic == "local" else 1
            self._check_minibatches(self._configs[group.policy], agents)

    def _recovery_of(self, name: str, policy: Policy) -> Recovery:
        config, ranks = self._configs[name], self._ranks
        learner = PolicyLearner(
            policy, config, self._learning_rate(name), ranks, is_first=name == self.groups[0].policy
        )
        return Recovery(name, Updater(learner, config, ranks), config, self._reporter, ranks)

    @property
    def _needs_outcomes(self) -> bool:
        return bool(self._config.algorithm.loss or any(own.rewards.models for own in self._configs.values()))

    def _make_collector(self) -> Collector:
        config, keeps = self._config, self._needs_outcomes
        if self._ranks.size > 1:
            return PooledCollector(self.env, self.policy_map, config, self._reporter, self._ranks, keeps)
        steps = config.rollout_steps
        return Collector(self.env, self.policy_map, config, steps, self._reporter, screens=True, keeps_endings=keeps)

    def _check_minibatches(self, config: Config, agents: int) -> None:
        rows = self.env.num_envs * agents * config.rollout_steps // config.sequence_length
        if config.algorithm.minibatches > rows:
            kind = "sequences" if config.network.memory else "rows"
            whole = "one rank's rollout" if self._ranks.size > 1 else "a rollout"
            raise UsageError(
                f"algorithm.minibatches={config.algorithm.minibatches} is more than the {rows} {kind} of {whole}. "
                "Lower it, or raise num_envs or rollout_steps."
            )

    def prepare(self) -> list[str]:
        notes = self.env.perception.notes if self.env.perception else ()
        return [*super().prepare(), *notes, *(self.stages.notes if self.stages else ())]

    @property
    def is_finished(self) -> bool:
        return super().is_finished or (self._config.algorithm.name == IMITATION and self._stage != IMITATION)

    @property
    def _stage(self) -> str | None:
        return self.stages.current if self.stages else None

    def _improve(self, experience: Experience, at: Position) -> dict[str, Any]:
        if self._perceiving and not self._perceiving.is_finished:
            return self._perceive(self._perceiving, at)
        stages, stage = self.stages, self._stage
        metrics: dict[str, Any] = {"phase": stage} if stage else {}
        if stages and stage == IMITATION:
            metrics |= self._imitate(stages, at)
        else:
            metrics |= self._reinforce(experience, at)
        if stages and (stages.advance(experience.steps) or stage == IMITATION):
            self._forget_history()
        return metrics

    def _perceive(self, perceiving: Perceiving, at: Position) -> dict[str, Any]:
        metrics = perceiving.learn(at)
        if perceiving.is_finished:
            self.start()
        return {"phase": perceiving.name, **metrics}

    def _imitate(self, stages: Stages, at: Position) -> dict[str, float]:
        """Rank 0 does this alone, and hands the others the result."""
        metrics = {} if self._ranks.rank else stages.imitate(at)
        if self._ranks.size > 1:
            state = self._ranks.from_first(trees.map_arrays(lambda _, tensor: tensor.cpu(), stages.state_dict()))
            if self._ranks.rank:
                stages.load_state_dict(state)
            self._take_first_weights()
        return metrics

    def _reinforce(self, experience: Experience, run_at: Position) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for name, rollouts in self._rollouts_by_policy(experience).items():
            recovery, at = self.recoveries[name], self._budgets.place(name, run_at)
            metrics |= {named(name, key): count for key, count in self._screen(rollouts).items()}
            batch = self._batch(name, rollouts, experience, at)
            # Rollouts also feed the normalisers, which would change a policy that is to stay as it was imitated.
            for_normalisers = [] if self._stage == WARM_UP else rollouts
            if batch.sequences and (learned := recovery.learn(batch, for_normalisers, at)):
                returns = experience.episodes.returns[rollouts[0].buffers.group.name]
                returns = returns[np.isfinite(returns)]
                recovery.watch_trends(learned, float(np.mean(returns)) if len(returns) else None)
                metrics |= {named(name, key): value for key, value in learned.items()}
            beside = self.extras[name].finish(at, clones=self._stage != WARM_UP)
            metrics |= {named(name, key): value for key, value in beside.items()}
        return metrics

    def _batch(self, name: str, rollouts: list[Rollout], experience: Experience, at: Position) -> Batch:
        """The samples for a policy. This also sets its learner to the loss of the present stage."""
        recovery, warms_up = self.recoveries[name], self._stage == WARM_UP
        reference, pull = self.stages.pull(name, at.step) if self.stages else (None, 0.0)
        has_faults = experience.episodes.cut.any() and self._config.guard.fault_reward is None
        has_price = (has_faults or experience.has_blow_ups) and not warms_up
        batch = make_batch(
            rollouts,
            experience.log,
            self.policies[name],
            self._configs[name].algorithm,
            compact=not recovery.updater.uses_graphs,
            reference=reference,
            ranks=self._ranks,
            fault_prices=recovery.fault_price.prices if has_price else (),
            extras=self._extras_for(name, rollouts, at),
        )
        if reference is None:
            recovery.learner.use_loss(CRITIC_ONLY if warms_up else PLAIN)
        else:
            recovery.learner.use_loss(KL_REGULARISED)
            batch.fields["pull"] = torch.full_like(batch.fields["returns"], pull)
        return batch

    def _extras_for(self, name: str, rollouts: list[Rollout], at: Position) -> list[Extra]:
        """The policy's reward models learn here too."""
        strength, bonuses = self.extras[name].env_strength, self.extras[name].bonuses
        if not self._needs_outcomes:
            return [Extra(env_strength=strength)] * len(rollouts)
        outcomes = [self._outcomes(rollout) for rollout in rollouts]
        paid = bonuses.pay_and_learn(outcomes, at) if bonuses else [None] * len(rollouts)
        return [Extra(found, strength, bonus) for found, bonus in zip(outcomes, paid, strict=True)]

    def _forget_history(self) -> None:
        """Nothing is rolled back to before the present weights, and Adam's moments of another loss do not count."""
        for name, recovery in self.recoveries.items():
            for moment in recovery.updater.moments().values():
                moment.zero_()
            self.recoveries[name] = Recovery(name, recovery.updater, self._configs[name], self._reporter, self._ranks)
            self.extras[name].follow(self.recoveries[name])

    def description(self) -> dict[str, Any]:
        own = self.env.perception
        stored = {"perception": {"name": own.name, "description": own.description()}} if own else {}
        return super().description() | stored

    def weights(self) -> dict[str, Any]:
        beside = {loss_of(name): recovery.learner.loss_weights() for name, recovery in self.recoveries.items()}
        if perception := self.env.perception:
            beside[perception.name] = perception.weights()
        return super().weights() | {name: weights for name, weights in beside.items() if weights}

    def state_dict(self, with_episodes: bool = True) -> dict[str, Any]:
        state = super().state_dict(with_episodes) | {"phases": self.stages.state_dict() if self.stages else None}
        return state | ({"perceiving": self._perceiving.state_dict()} if self._perceiving else {})

    def load(self, state: dict[str, Any], same_env: bool) -> bool:
        if self.stages:
            self.stages.load_state_dict(state["phases"])
        if self._perceiving:
            self._perceiving.load_state_dict(state["perceiving"])
        assert self._resumed is not None
        learners = {
            name: recovery.resume_loss(state["learners"][name], self._resumed.weights(loss_of(name)))
            for name, recovery in self.recoveries.items()
        }
        return super().load(state | {"learners": learners}, same_env)
