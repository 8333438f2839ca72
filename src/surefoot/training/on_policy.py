"""On-policy training as the loop sees it: a collector, a supervised learner for each policy, perhaps a league."""

import contextlib
import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from surefoot.algorithms.schedules import Position
from surefoot.config.schema import Config
from surefoot.envs.batch import require_memory
from surefoot.envs.compiled import CompiledEnv
from surefoot.errors import UsageError
from surefoot.fused.mlp import covers
from surefoot.runs import trees
from surefoot.runs.checkpoints import Checkpoint
from surefoot.training import roster, sources
from surefoot.training.batches import Batch, make_batch
from surefoot.training.collector import Collector, Experience
from surefoot.training.curriculum import Curriculum
from surefoot.training.env_guard import BrokenEnv
from surefoot.training.evaluation import Evaluator, evaluation_env
from surefoot.training.faults import FaultRate, Reporter
from surefoot.training.league import League
from surefoot.training.learner import Learner
from surefoot.training.objective import objective_for
from surefoot.training.outliers import Screen
from surefoot.training.phases import IMITATION, WARM_UP, Phases
from surefoot.training.rows import named
from surefoot.training.sampler import BadOutputs
from surefoot.training.scale.launch import ranks_here
from surefoot.training.scale.ranks import ALONE, Ranks
from surefoot.training.scale.rollouts import PooledCollector
from surefoot.training.scores import Scoreboard
from surefoot.training.seats import Lineup, Player, Rollout, training_bytes
from surefoot.training.supervisor import Supervisor
from surefoot.training.trainer import Stage

_log = logging.getLogger("surefoot")


class OnPolicy:
    def __init__(
        self,
        config: Config,
        reporter: Reporter,
        resumed: Checkpoint | None,
        stack: contextlib.ExitStack,
        ranks: Ranks = ALONE,
    ) -> None:
        state = resumed.state() if resumed else {}
        saved = state.get("trainer", {})
        # Envs that restart on resume get new seeds, so that they do not replay their first episodes.
        restarts = resumed and not (saved["episodes"] and sources.plays_as_stored(config, state))
        restarts_at = resumed.step if resumed and restarts else 0
        seed = sources.derive_seed(config.seed, "training", restarts_at, *([ranks.rank] if ranks.rank else []))
        env = sources.make_env(config, seed, len(ranks.share_of(config.num_envs)))
        stack.callback(env.close)
        self._config, self.env, self._reporter, self._ranks = config, env, reporter, ranks
        self.policies = roster.build_policies(env, config, resumed, ranks)
        # Written out in config.yaml, so that the run does not depend on what its preset says in a later release.
        config.policies = {group.policy: roster.settings_of(config, group.policy) for group in env.groups}
        if ranks.rank == 0:
            roster.initialise(self.policies, env, config, resumed)
        self._take_first_weights()
        learning = {name: policy for name, policy in self.policies.items() if roster.settings_of(config, name).train}
        groups = [group for group in env.groups if group.policy in learning]
        if not groups:
            raise UsageError("policies: none is left to train. Give one `train: true` and `player: network`.")
        self.main_group = groups[0].name
        """The group whose return is the run's."""
        sharing = ranks_here(ranks.size) if config.device == "cpu" else 1
        size = sharing * sum(training_bytes(group, env.num_envs, config) for group in groups)
        require_memory(size, config.num_envs, config.device)
        for group in groups:
            self._check_minibatches(group.agents if learning[group.policy].blueprint.critic == "local" else 1)

        self.lineup: Lineup = {}
        for group in env.groups:
            player = roster.settings_of(config, group.policy).player
            network = self.policies[group.policy] if player == "network" else player
            self.lineup[group.name] = Player(network, learns=group.policy in learning)
        self.league = League(config.league, env, learning, ranks) if config.league else None
        self.curriculum = Curriculum(config, env, self.main_group)
        self.supervisors = {}
        for name, policy in learning.items():
            own_rate = roster.settings_of(config, name).learning_rate
            learner = Learner(policy, config, config.algorithm.learning_rate if own_rate is None else own_rate, ranks)
            self.supervisors[name] = Supervisor(name, learner, config, reporter, ranks)
        self.phases = None
        if config.imitation:
            if resumed and not saved.get("phases"):
                raise UsageError("imitation cannot be added on resume. Start a new run, with init_from=DIR.")
            self.phases = Phases(config.imitation, config, env, learning, reporter, saved.get("phases"))
        self.collector = (
            PooledCollector(env, self.lineup, config, reporter, ranks)
            if ranks.size > 1
            else Collector(env, self.lineup, config, config.rollout_steps, reporter)
        )
        if self._runs_on_kernels():
            # After each of its operations torch's threads spin for a while, on the cores that the kernels need.
            torch.set_num_threads(1)
        self._recent = FaultRate()
        self._scoreboard = Scoreboard(config.guard, reporter)
        self._screens = {group.name: Screen(group.name, learning[group.policy], reporter) for group in groups}
        self.evaluate: Callable[[], dict[str, Any]] | None = None
        if config.eval.every_steps and ranks.rank == 0:
            apart = stack.enter_context(contextlib.closing(evaluation_env(config)))
            evaluator = Evaluator(config, apart, self.lineup, self.main_group, reporter)
            self.evaluate = lambda: evaluator(self._standing())

    def _runs_on_kernels(self) -> bool:
        """Whether torch is left with nothing that is worth a second thread."""
        plain = all(covers(policy) and policy.blueprint.critic == "local" for policy in self.policies.values())
        fused = all(each.learner.is_fused for each in self.supervisors.values()) and not self.phases
        return plain and fused and isinstance(self.env, CompiledEnv)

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
        return [*self.env.left_out, *(self.phases.notes if self.phases else ())]

    @property
    def is_finished(self) -> bool:
        return self._config.algorithm.name == IMITATION and self._phase != IMITATION

    @property
    def stage(self) -> Stage:
        return self.curriculum.stage

    @property
    def _phase(self) -> str | None:
        return self.phases.current if self.phases else None

    def start(self) -> None:
        """Begin new episodes in all envs."""
        try:
            self.collector.restart()
        except BrokenEnv as broken:
            self._reporter.stop(broken.incident, "resetting the env did not help")

    def collect(self) -> Experience | None:
        """One rollout, or None if a policy had to be rolled back before it was through."""
        try:
            experience = self.collector.collect(self.league.arrange(self.lineup) if self.league else self.lineup)
        except BrokenEnv as broken:
            self._reporter.stop(broken.incident, "resetting the env did not help")
        except BadOutputs as bad:
            owners = [each for each in self.supervisors.values() if each.learner.policy is bad.policy]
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
        phases, phase = self.phases, self._phase
        metrics: dict[str, Any] = {"phase": phase} if phase else {}
        metrics |= self._imitate(phases, at) if phases and phase == IMITATION else self._reinforce(experience, at)
        if phases and (phases.advance(experience.steps) or phase == IMITATION):
            self._forget_history()
        lessons, restart = self.curriculum.advance(experience.episodes, at.step + experience.steps, at.horizon)
        if restart:
            self.start()
        return metrics | lessons | (self.league.advance(experience.episodes, experience.steps) if self.league else {})

    def _imitate(self, phases: Phases, at: Position) -> dict[str, float]:
        """Rank 0 does this alone, and hands the others the result."""
        metrics = {} if self._ranks.rank else phases.imitate(at)
        if self._ranks.size > 1:
            state = self._ranks.from_first(trees.map_arrays(lambda _, tensor: tensor.cpu(), phases.state_dict()))
            if self._ranks.rank:
                phases.load_state_dict(state)
            self._take_first_weights()
        return metrics

    def _reinforce(self, experience: Experience, at: Position) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for name, supervisor in self.supervisors.items():
            rollouts = [rollout for rollout in experience.rollouts if rollout.seat.group.policy == name]
            if not rollouts:
                continue
            metrics |= {named(name, key): count for key, count in self._screen(rollouts, experience).items()}
            learner, batch = supervisor.learner, self._batch(name, rollouts, experience, at.step)
            if type(learner.objective) is not (objective := objective_for(batch)):
                learner.objective = objective(learner.policy, self._config.algorithm)
            # Rollouts also feed the normalisers, which would change a policy that is to stay as it was imitated.
            if batch.units and (learned := supervisor.learn(batch, [] if self._phase == WARM_UP else rollouts, at)):
                returns = experience.episodes.returns[rollouts[0].seat.group.name]
                returns = returns[np.isfinite(returns)]
                supervisor.watch_trends(learned, float(np.mean(returns)) if len(returns) else None)
                metrics |= {named(name, key): value for key, value in learned.items()}
        return metrics

    def _screen(self, rollouts: list[Rollout], experience: Experience) -> Counter[str]:
        """Mark the outliers of these rollouts, and count them."""
        counts: Counter[str] = Counter()
        for rollout in rollouts if self._config.guard.enabled else ():
            rollout.outliers = self._screens[rollout.seat.group.name].examine(rollout, experience.log)
            counts.update(rollout.outliers.counts)
        return counts

    def _batch(self, name: str, rollouts: list[Rollout], experience: Experience, step: int) -> Batch:
        """The samples for a policy, with the fields that the phase's loss needs."""
        learner, algorithm = self.supervisors[name].learner, self._config.algorithm
        anchor, pull = self.phases.pull(name, step) if self.phases else (None, 0.0)
        compact = not learner.uses_graphs
        has_price = experience.episodes.cut.any() and self._config.guard.fault_reward is None and self._phase != WARM_UP
        price = self.supervisors[name].fault_price.price if has_price else 0.0
        batch = make_batch(rollouts, experience.log, learner.policy, algorithm, compact, anchor, self._ranks, price)
        if self._phase == WARM_UP:
            del batch.fields["advantage"]
        if anchor is not None:
            batch.fields["pull"] = torch.full_like(batch.fields["returns"], pull)
        return batch

    def _forget_history(self) -> None:
        """Nothing is rolled back to before the present weights, and Adam's moments of another loss do not count."""
        for name, supervisor in self.supervisors.items():
            for moment in supervisor.learner.optimiser.state().values():
                moment.zero_()
            self.supervisors[name] = Supervisor(name, supervisor.learner, self._config, self._reporter, self._ranks)

    def description(self) -> dict[str, Any]:
        return {
            "policies": roster.describe_policies(self.policies, self.env),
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
        return {name: screen.state_dict() for name, screen in self._screens.items()}

    def _standing(self) -> dict[str, Any]:
        """What an evaluation needs to know of the training."""
        return {"curriculum": self.curriculum.state_dict(), "scores": self._scoreboard.state_dict()}

    def state_dict(self, with_episodes: bool = True) -> dict[str, Any]:
        return {
            **self._standing(),
            "screens": self.screens_state(),
            "learners": {name: supervisor.state_dict() for name, supervisor in self.supervisors.items()},
            "episodes": self.episodes_state() if with_episodes else None,
            "league": self.league.state_dict() if self.league else None,
            "phases": self.phases.state_dict() if self.phases else None,
            "recent": asdict(self._recent),
        }

    def load(self, state: dict[str, Any], same_env: bool) -> bool:
        for name, supervisor in self.supervisors.items():
            supervisor.load_state_dict(state["learners"][name])
        if self.league and state["league"]:
            self.league.load_state_dict(state["league"])
        if self.phases:
            self.phases.load_state_dict(state["phases"])
        self.curriculum.load_state_dict(state["curriculum"])
        self._scoreboard.load_state_dict(state.get("scores", {}))
        for name in self._screens.keys() & state.get("screens", {}):
            self._screens[name].load_state_dict(state["screens"][name])
        self._recent = FaultRate(**state["recent"])
        exact = same_env and state["episodes"] is not None
        self.collector.load_state_dict(state["episodes"]) if exact else self.start()
        return exact
