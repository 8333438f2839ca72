"""On-policy training as the loop sees it: a collector, a guarded learner for each policy, perhaps a league."""

import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from surefoot.algorithms.schedules import Position
from surefoot.config.schema import Config
from surefoot.envs.batch import Group, require_memory
from surefoot.envs.kernels.compiled import CompiledEnv
from surefoot.errors import UsageError
from surefoot.fused.coverage import fusion
from surefoot.methods.on_policy.batches import Batch, make_batch
from surefoot.methods.on_policy.imitation.stages import IMITATION, WARM_UP, Stages
from surefoot.methods.on_policy.league import League
from surefoot.methods.on_policy.learner import PolicyLearner
from surefoot.methods.on_policy.losses import CRITIC_ONLY, KL_REGULARISED, PLAIN
from surefoot.methods.on_policy.pooled_collector import PooledCollector
from surefoot.methods.on_policy.recovery import Recovery
from surefoot.methods.on_policy.variants import METHOD, VARIANTS
from surefoot.policy.network import Policy
from surefoot.rollouts.buffers import Actor, Rollout, training_bytes
from surefoot.rollouts.collector import Collector, Experience
from surefoot.rollouts.curriculum import Curriculum, LessonsDone
from surefoot.rollouts.env_guard import BrokenEnv
from surefoot.rollouts.evaluation import Evaluator, evaluation_env
from surefoot.rollouts.input_screen import InputScreen
from surefoot.rollouts.policies import build_policies, describe_policies, initialise, settings_of
from surefoot.rollouts.rows import named
from surefoot.rollouts.sampler import BadOutputs
from surefoot.rollouts.scores import Scoreboard
from surefoot.runs import trees
from surefoot.runs.checkpoints import Checkpoint
from surefoot.runtime.faults import FaultRate, Reporter
from surefoot.runtime.launch import ranks_here
from surefoot.runtime.ranks import ALONE, Ranks
from surefoot.runtime.seeds import derive_seed
from surefoot.sources.making import World, make_env
from surefoot.sources.settings import plays_as_stored
from surefoot.updates.update import Updater

_log = logging.getLogger("surefoot")


class OnPolicy:
    is_rated = False
    cut_words = (
        "episodes were cut, and score no better than the worst whole one. "
        "Repair the env to learn what really happens in them."
    )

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
        self._config, self._reporter, self._ranks = config, reporter, ranks
        state = resumed.state() if resumed else {}
        critic = VARIANTS[config.algorithm.name].critic
        seed, num_envs = self._env_seed(resumed, state), len(ranks.share_of(config.num_envs))
        env = self.env = make_env(config, seed, num_envs, needs_state=critic == "central", world=world)
        stack.callback(env.close)
        self.policies = build_policies(env, config, critic, resumed, ranks)
        # Written out in config.yaml, so that the run does not depend on what its preset says in a later release.
        config.policies = {group.policy: settings_of(config, group.policy) for group in env.groups}
        if ranks.rank == 0:
            initialise(self.policies, env, config, resumed)
        self._take_first_weights()

        learning = {name: policy for name, policy in self.policies.items() if settings_of(config, name).train}
        if resumed is None:
            self._forget_reward_scales(learning.values())
        groups = [group for group in env.groups if group.policy in learning]
        self._require_trainable(groups)
        self.main_group = groups[0].name
        """The group whose return is the run's."""
        self.policy_map = {group.name: self._actor_of(group.policy, group.policy in learning) for group in env.groups}
        self.league = League(config.league, env, learning, ranks) if config.league else None
        self.curriculum = Curriculum(config, env, self.main_group)
        self.recoveries = {name: self._recovery_of(name, policy) for name, policy in learning.items()}
        self.stages = None
        if config.imitation:
            saved = state["trainer"].get("phases") if resumed else None
            if resumed and not saved:
                raise UsageError("imitation cannot be added on resume. Start a new run, with init_from=DIR.")
            self.stages = Stages(config.imitation, config, env, learning, reporter=reporter, resumed=saved)
        self.collector = self._make_collector()
        is_idle = all(fusion(policy, config).leaves_torch_idle for policy in self.policies.values())
        if is_idle and not self.stages and isinstance(env, CompiledEnv):
            # After each of its operations torch's threads spin for a while, on the cores that the kernels need.
            torch.set_num_threads(1)

        self._recent = FaultRate()
        self._scoreboard = Scoreboard(env, config.guard, reporter)
        log = self.collector.log
        self._screens = {each.name: InputScreen(each.name, learning[each.policy], log, reporter) for each in groups}
        self.evaluate: Callable[[], dict[str, Any]] | None = None
        if config.eval.every_steps and ranks.rank == 0:
            apart = stack.enter_context(contextlib.closing(evaluation_env(config)))
            evaluator = Evaluator(config, apart, self.policy_map, self.main_group, reporter)
            self.evaluate = lambda: evaluator(self._standing())

    def _env_seed(self, resumed: Checkpoint | None, state: dict[str, Any]) -> int:
        """Envs that restart on resume get new seeds, so that they do not repeat their first episodes."""
        restarts_at = 0
        if resumed and not (state["trainer"]["episodes"] and plays_as_stored(self._config, state)):
            restarts_at = resumed.step
        rank = [self._ranks.rank] if self._ranks.rank else []
        return derive_seed(self._config.seed, "training", restarts_at, *rank)

    @staticmethod
    def _forget_reward_scales(policies: Iterable[Policy]) -> None:
        """One from another env's rewards could scale these to nothing. The next rollout gives it anew."""
        for policy in policies:
            policy.reward_scaler.count.zero_()

    def scores_differently(self, state: dict[str, Any]) -> bool:
        return "scores" not in state and self.env.score is not None  # The first release scored a wrapper's rewards.

    def forget_scores(self) -> None:
        self._scoreboard.load_state_dict({})
        self.collector.screen.load_state_dict({})
        self._forget_reward_scales(each.learner.network for each in self.recoveries.values())

    def _require_trainable(self, groups: list[Group]) -> None:
        config = self._config
        if not groups:
            raise UsageError("policies: none is left to train. Give one `train: true` and `player: network`.")
        sharing = ranks_here(self._ranks.size) if config.device == "cpu" else 1
        size = sum(training_bytes(group, self.env.num_envs, config) for group in groups)
        require_memory(sharing * size, config.num_envs, config.device)
        for group in groups:
            self._check_minibatches(group.agents if self.policies[group.policy].spec.critic == "local" else 1)

    def _actor_of(self, policy: str, learns: bool) -> Actor:
        player = settings_of(self._config, policy).player
        return Actor(self.policies[policy] if player == "network" else player, learns=learns)

    def _recovery_of(self, name: str, policy: Policy) -> Recovery:
        config, ranks = self._config, self._ranks
        own_rate = settings_of(config, name).learning_rate
        learner = PolicyLearner(policy, config, config.algorithm.learning_rate if own_rate is None else own_rate, ranks)
        return Recovery(name, Updater(learner, config, ranks), config, self._reporter, ranks)

    def _make_collector(self) -> Collector:
        if self._ranks.size > 1:
            return PooledCollector(self.env, self.policy_map, self._config, self._reporter, self._ranks)
        return Collector(
            self.env, self.policy_map, self._config, self._config.rollout_steps, self._reporter, screens=True
        )

    def _take_first_weights(self) -> None:
        self._ranks.align(tensor for policy in self.policies.values() for tensor in policy.state_dict().values())

    def _check_minibatches(self, agents: int) -> None:
        config = self._config
        rows = self.env.num_envs * agents * config.rollout_steps // config.sequence_length
        if config.algorithm.minibatches > rows:
            raise UsageError(
                f"algorithm.minibatches={config.algorithm.minibatches} is more than the {rows} "
                f"{'sequences' if config.network.memory else 'rows'} of a rollout. "
                "Lower it, or raise num_envs or rollout_steps."
            )

    def prepare(self) -> list[str]:
        self.env.prepare()
        return [*self.env.left_out, *(self.stages.notes if self.stages else ())]

    @property
    def is_finished(self) -> bool:
        return self._config.algorithm.name == IMITATION and self._stage != IMITATION

    @property
    def lessons(self) -> LessonsDone:
        return self.curriculum.lessons

    @property
    def _stage(self) -> str | None:
        return self.stages.current if self.stages else None

    def start(self) -> None:
        """Begin new episodes in all envs."""
        try:
            self.collector.restart()
        except BrokenEnv as broken:
            self._reporter.stop(broken.incident, "resetting the env did not help")

    def collect(self) -> Experience | None:
        """One rollout, or None if a policy had to be rolled back before it was through."""
        policy_map = self.league.arrange(self.policy_map) if self.league else self.policy_map
        try:
            experience = self.collector.collect(policy_map)
        except BrokenEnv as broken:
            self._reporter.stop(broken.incident, "resetting the env did not help")
        except BadOutputs as bad:
            owners = [each for each in self.recoveries.values() if each.learner.network is bad.policy]
            if owners:
                owners[0].roll_back(bad.incident)
            elif self.league and self.league.expel(bad.policy):
                bad.incident.action = "Took that snapshot out of the league and went on."
                self._reporter(bad.incident, f"{bad.incident.cause} snapshot")
            else:
                self._reporter.stop(bad.incident, "a frozen network cannot be rolled back")
            self.start()
            return None
        if reason := self._recent.exceeds(self._config.guard.max_fault_rate, experience.steps, len(experience.faults)):
            self._reporter.stop(experience.faults[-1], reason, experience.steps)
        self._scoreboard.score(experience.episodes)
        return experience

    def learn(self, experience: Experience, at: Position) -> dict[str, Any]:
        """Update and verify each policy that has played, and give their metrics."""
        stages, stage = self.stages, self._stage
        metrics: dict[str, Any] = {"phase": stage} if stage else {}
        if stages and stage == IMITATION:
            metrics |= self._imitate(stages, at)
        else:
            metrics |= self._reinforce(experience, at)
        if stages and (stages.advance(experience.steps) or stage == IMITATION):
            self._forget_history()
        lessons, restart = self.curriculum.advance(experience.episodes, at.step + experience.steps, at.horizon)
        if restart:
            self.start()
        return metrics | lessons | (self.league.advance(experience.episodes, experience.steps) if self.league else {})

    def _imitate(self, stages: Stages, at: Position) -> dict[str, float]:
        """Rank 0 does this alone, and hands the others the result."""
        metrics = {} if self._ranks.rank else stages.imitate(at)
        if self._ranks.size > 1:
            state = self._ranks.from_first(trees.map_arrays(lambda _, tensor: tensor.cpu(), stages.state_dict()))
            if self._ranks.rank:
                stages.load_state_dict(state)
            self._take_first_weights()
        return metrics

    def _reinforce(self, experience: Experience, at: Position) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for name, recovery in self.recoveries.items():
            rollouts = [rollout for rollout in experience.rollouts if rollout.buffers.group.policy == name]
            if not rollouts:
                continue
            metrics |= {named(name, key): count for key, count in self._screen(rollouts).items()}
            batch = self._batch(name, rollouts, experience, at.step)
            # Rollouts also feed the normalisers, which would change a policy that is to stay as it was imitated.
            for_normalisers = [] if self._stage == WARM_UP else rollouts
            if batch.sequences and (learned := recovery.learn(batch, for_normalisers, at)):
                returns = experience.episodes.returns[rollouts[0].buffers.group.name]
                returns = returns[np.isfinite(returns)]
                recovery.watch_trends(learned, float(np.mean(returns)) if len(returns) else None)
                metrics |= {named(name, key): value for key, value in learned.items()}
        return metrics

    def _screen(self, rollouts: list[Rollout]) -> Counter[str]:
        """Mark the huge inputs of these rollouts, and count all their outliers."""
        counts: Counter[str] = Counter()
        for rollout in rollouts:
            if self._config.guard.enabled:
                self._screens[rollout.buffers.group.name].examine(rollout)
            counts.update(rollout.outliers.counts)
        return counts

    def _batch(self, name: str, rollouts: list[Rollout], experience: Experience, step: int) -> Batch:
        """The samples for a policy. This also sets its learner to the loss of the present stage."""
        recovery, warms_up = self.recoveries[name], self._stage == WARM_UP
        reference, pull = self.stages.pull(name, step) if self.stages else (None, 0.0)
        has_faults = experience.episodes.cut.any() and self._config.guard.fault_reward is None
        has_price = (has_faults or experience.has_blow_ups) and not warms_up
        batch = make_batch(
            rollouts,
            experience.log,
            self.policies[name],
            self._config.algorithm,
            compact=not recovery.updater.uses_graphs,
            reference=reference,
            ranks=self._ranks,
            fault_prices=recovery.fault_price.prices if has_price else (),
        )
        if reference is None:
            recovery.learner.use_loss(CRITIC_ONLY if warms_up else PLAIN)
        else:
            recovery.learner.use_loss(KL_REGULARISED)
            batch.fields["pull"] = torch.full_like(batch.fields["returns"], pull)
        return batch

    def _forget_history(self) -> None:
        """Nothing is rolled back to before the present weights, and Adam's moments of another loss do not count."""
        for name, recovery in self.recoveries.items():
            for moment in recovery.updater.moments().values():
                moment.zero_()
            self.recoveries[name] = Recovery(name, recovery.updater, self._config, self._reporter, self._ranks)

    def description(self) -> dict[str, Any]:
        return {
            "method": METHOD,
            "policies": describe_policies(self.policies, self.env),
            "groups": {group.name: group.policy for group in self.env.groups},
            "main_group": self.main_group,
        }

    def weights(self) -> dict[str, Any]:
        return {name: policy.state_dict() for name, policy in self.policies.items()}

    def episodes_state(self) -> dict[str, Any] | None:
        episodes = self.collector.state_dict()
        if bad := trees.not_finite(episodes):
            _log.warning("The env's %s is not finite and is not saved: episodes will restart on resume.", bad[0])
        return None if bad else episodes

    def screens_state(self) -> dict[str, Any]:
        inputs = {name: screen.state_dict() for name, screen in self._screens.items()}
        return {"rewards": self.collector.screen.state_dict(), "inputs": inputs}

    def _standing(self) -> dict[str, Any]:
        """What an evaluation needs to know of the training."""
        return {
            "curriculum": self.curriculum.state_dict(),
            "scores": self._scoreboard.state_dict(),
            "screens": self.screens_state(),
        }

    def state_dict(self, with_episodes: bool = True) -> dict[str, Any]:
        return {
            **self._standing(),
            "learners": {name: recovery.state_dict() for name, recovery in self.recoveries.items()},
            "episodes": self.episodes_state() if with_episodes else None,
            "league": self.league.state_dict() if self.league else None,
            "phases": self.stages.state_dict() if self.stages else None,
            "recent": asdict(self._recent),
        }

    def load(self, state: dict[str, Any], same_env: bool) -> bool:
        for name, recovery in self.recoveries.items():
            recovery.load_state_dict(state["learners"][name])
        if self.league and state["league"]:
            self.league.load_state_dict(state["league"])
        if self.stages:
            self.stages.load_state_dict(state["phases"])
        self.curriculum.load_state_dict(state["curriculum"])
        self._scoreboard.load_state_dict(state.get("scores", {}))
        screens = state.get("screens", {})
        self.collector.screen.load_state_dict(screens.get("rewards", {}))
        if not screens:  # The first release did not note the sizes that it had seen, but its reward scale tells.
            for group in (group for group in self.env.groups if group.policy in self.recoveries):
                self.collector.screen.trust(group.name, self.policies[group.policy].reward_scaler.size)
        for name in self._screens.keys() & screens.get("inputs", {}):
            self._screens[name].load_state_dict(screens["inputs"][name])
        self._recent = FaultRate(**state["recent"])
        exact = same_env and state["episodes"] is not None
        if exact:
            self.collector.load_state_dict(state["episodes"])
        else:
            self.start()
        return exact
