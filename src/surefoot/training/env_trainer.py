"""What every trainer on a `BatchEnv` does: it builds the policies, plays them under the guard, and saves its place."""

import contextlib
import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, cast

from surefoot.algorithms.schedules import Position
from surefoot.config import layers
from surefoot.config.schema import Config
from surefoot.envs.batch import Demonstrations
from surefoot.envs.perception import Perception
from surefoot.errors import UsageError
from surefoot.policy.network import Design
from surefoot.rollouts.borders.env_guard import BrokenEnv
from surefoot.rollouts.borders.input_screen import InputScreen
from surefoot.rollouts.borders.sampler import BadOutputs
from surefoot.rollouts.buffers import Actor, PolicyMap, Rollout
from surefoot.rollouts.collector import Collector, Experience
from surefoot.rollouts.curriculum import Curriculum, LessonsDone
from surefoot.rollouts.evaluation import Evaluator, evaluation_env
from surefoot.rollouts.league import League
from surefoot.rollouts.policies import build_policies, describe_policies, initialise, initialise_perception, settings_of
from surefoot.rollouts.rows import named
from surefoot.rollouts.scores import Scoreboard
from surefoot.rollouts.transitions import Transitions, transitions
from surefoot.runs import trees
from surefoot.runs.checkpoints import Checkpoint
from surefoot.runs.chunks import Chunk
from surefoot.runtime.faults import FaultRate, Reporter
from surefoot.runtime.ranks import ALONE, Ranks
from surefoot.runtime.seeds import derive_seed
from surefoot.sources.making import World, make_env
from surefoot.sources.settings import plays_as_stored
from surefoot.training.budgets import Budgets
from surefoot.training.extras import Extras, demonstrations_for
from surefoot.updates.guard import UpdateGuard

_log = logging.getLogger("surefoot")


class EnvTrainer(ABC):
    """A subclass guards a learner for each of `learning`, calls `_take_collector`, and says how to `_improve`."""

    is_rated = trains_perception = False
    cut_words = (
        "episodes were cut, and score no better than the worst whole one. "
        "Repair the env to learn what really happens in them."
    )
    method: str
    """The name that checkpoints store."""
    recoveries: Mapping[str, UpdateGuard]
    """By the name of the policy."""
    learners: Mapping[str, Any] = {}
    """For `_explore` and `_members`: those whose `network` holds the policy as its member of that name."""

    def __init__(
        self,
        config: Config,
        reporter: Reporter,
        resumed: Checkpoint | None,
        stack: contextlib.ExitStack,
        *,
        design: Design,
        world: World | None = None,
        ranks: Ranks = ALONE,
    ) -> None:
        self._config, self._reporter, self._ranks, self._stack = config, reporter, ranks, stack
        seed, num_envs = self._env_seed(resumed), len(ranks.share_of(config.num_envs))
        env = self.env = make_env(config, seed, num_envs, needs_state=design.critic == "central", world=world)
        stack.callback(env.close)
        self.policies = build_policies(env, config, design, resumed, ranks)
        # Written out in config.yaml, so that the run does not depend on what its preset says in a later release.
        config.policies = {group.policy: settings_of(config, group.policy) for group in env.groups}
        if ranks.rank == 0:
            initialise(self.policies, env, config, resumed)
        self._take_first_weights()
        if env.perception:
            self._require_perception_trained(env.perception)
            initialise_perception(env.perception, config, resumed)

        self.learning = {name: policy for name, policy in self.policies.items() if settings_of(config, name).train}
        self.groups = [group for group in env.groups if group.policy in self.learning]
        """Those that learn."""
        if not self.groups:
            raise UsageError("policies: none is left to train. Give one `train: true` and `player: network`.")
        self._configs = {name: config.of_policy(name) for name in self.learning}
        self._budgets = Budgets(config, self.learning, ranks)
        if resumed is None:
            self._forget_reward_scales()
        self.main_group = self.groups[0].name
        self.policy_map = {group.name: self._actor_of(group.policy) for group in env.groups}
        self.league = League(config.league, env, self.learning, ranks) if config.league else None
        self.curriculum = Curriculum(config, env, self.main_group)
        self.evaluate: Callable[[], dict[str, Any]] | None = None
        self._recent = FaultRate()
        self._scoreboard = Scoreboard(env, config.guard, reporter)

    def _require_perception_trained(self, perception: Perception) -> None:
        source = self._config.source
        if not self.trains_perception:
            raise UsageError(f"{source} first trains {perception.name}, which only the built-in on-policy methods do.")
        if self._ranks.size > 1:
            raise UsageError(f"{source} trains {perception.name} in one process. Use threads in the place of workers.")

    def _take_collector(self, collector: Collector) -> None:
        config, reporter, self.collector = self._config, self._reporter, collector
        self.extras = {name: self._add_extras(name, self._configs[name]) for name in self.learning}
        self._screens = {
            group.name: InputScreen(group.name, self.learning[group.policy], collector.log, reporter)
            for group in self.groups
        }
        if config.eval.every_steps and self._ranks.rank == 0:
            apart = self._stack.enter_context(contextlib.closing(evaluation_env(config)))
            if apart.perception and self.env.perception:
                apart.perception.follow(self.env.perception)
            evaluator = Evaluator(config, apart, self.policy_map, self.main_group, reporter)
            self.evaluate = lambda: evaluator(self._standing())

    def _add_extras(self, name: str, config: Config) -> Extras:
        def fetch(key: str, *what: Any) -> Demonstrations:
            """Only the first rank needs to see a file, and all learn from the same."""
            is_own = layers.at(settings_of(config, name).model_dump(), *key.split("."), "demonstrations")
            learners = [name] if is_own else list(self.learning)
            shown = None if self._ranks.rank else demonstrations_for(self.env, name, learners, key, *what)
            return cast(Demonstrations, self._ranks.from_first(shown))

        host, rate = self.recoveries[name], self._learning_rate(name)
        return Extras(self.learning[name], host, rate, config, fetch=fetch, reporter=self._reporter, ranks=self._ranks)

    def _env_seed(self, resumed: Checkpoint | None) -> int:
        """Envs that restart on resume get new seeds, so that they do not repeat their first episodes."""
        restarts_at = 0
        if resumed:
            state = resumed.record["state"]
            restarts_at = 0 if state["trainer"]["episodes"] and plays_as_stored(self._config, state) else resumed.step
        rank = [self._ranks.rank] if self._ranks.rank else []
        return derive_seed(self._config.seed, "training", restarts_at, *rank)

    def _actor_of(self, policy: str) -> Actor:
        player = settings_of(self._config, policy).player
        return Actor(self.policies[policy] if player == "network" else player, learns=policy in self.learning)

    def _learning_rate(self, policy: str) -> float | list[tuple[int, float]]:
        own = settings_of(self._config, policy).learning_rate
        return self._configs[policy].algorithm.learning_rate if own is None else own

    def _take_first_weights(self) -> None:
        self._ranks.align(tensor for policy in self.policies.values() for tensor in policy.state_dict().values())

    def _forget_reward_scales(self) -> None:
        """One from another env's rewards could scale these to nothing. The next rollout gives it anew."""
        for policy in self.learning.values():
            policy.reward_scaler.forget()

    def scores_differently(self, state: dict[str, Any]) -> bool:
        return "scores" not in state and self.env.score is not None  # The first release scored a wrapper's rewards.

    def forget_scores(self) -> None:
        self._scoreboard.load_state_dict({})
        self.collector.screen.load_state_dict({})
        self._forget_reward_scales()

    def prepare(self) -> list[str]:
        self.env.prepare()
        return [*self.env.left_out, *(note for extras in self.extras.values() for note in extras.notes)]

    @property
    def is_finished(self) -> bool:
        return self._budgets.are_all_spent

    @property
    def lessons(self) -> LessonsDone:
        return self.curriculum.lessons

    def start(self) -> None:
        """Begin new episodes in all envs."""
        try:
            self.collector.restart()
        except BrokenEnv as broken:
            self._reporter.stop(broken.incident, "resetting the env did not help")

    def _players(self) -> PolicyMap:
        """Who plays the next rollout."""
        players = self.league.arrange(self.policy_map) if self.league else self.policy_map
        done = [group.name for group in self.groups if self._budgets.is_spent(group.policy)]
        return {**players, **{name: replace(players[name], learns=False) for name in done}}

    def collect(self) -> Experience | None:
        """One rollout, or None if a policy had to be rolled back before it was through."""
        try:
            experience = self.collector.collect(self._players())
        except BrokenEnv as broken:
            self._reporter.stop(broken.incident, "resetting the env did not help")
        except BadOutputs as bad:
            self._replace_bad_network(bad)
            self.start()
            return None
        if reason := self._recent.exceeds(self._config.guard.max_fault_rate, experience.steps, len(experience.faults)):
            self._reporter.stop(experience.faults[-1], reason, experience.steps)
        self._scoreboard.score(experience.episodes)
        return experience

    def _replace_bad_network(self, bad: BadOutputs) -> None:
        if owners := [name for name, policy in self.learning.items() if policy is bad.policy]:
            self.recoveries[owners[0]].roll_back(bad.incident)
        elif self.league and self.league.expel(bad.policy):
            bad.incident.action = "Took that snapshot out of the league and went on."
            self._reporter(bad.incident, f"{bad.incident.cause} snapshot")
        else:
            self._reporter.stop(bad.incident, "a frozen network cannot be rolled back")

    def learn(self, experience: Experience, at: Position) -> dict[str, Any]:
        metrics = self._improve(experience, at)
        self._budgets.spend(self._rollouts_by_policy(experience))
        metrics |= {named(name, "steps"): spent for name, spent in self._budgets.spent.items()}
        metrics |= self._explore(Position(at.step + experience.steps, at.horizon))
        self.curriculum.shares_done = self._budgets.shares
        lessons, restart = self.curriculum.advance(experience.episodes, at.step + experience.steps, at.horizon)
        if restart:
            self.start()
        return metrics | lessons | (self.league.advance(experience.episodes, experience.steps) if self.league else {})

    @abstractmethod
    def _improve(self, experience: Experience, at: Position) -> dict[str, Any]:
        """Update and verify each policy that has played, and give their metrics."""

    def _rollouts_by_policy(self, experience: Experience) -> dict[str, list[Rollout]]:
        """Of the policies that have played and learn."""
        played = {name: [x for x in experience.rollouts if x.buffers.group.policy == name] for name in self.learning}
        return {name: rollouts for name, rollouts in played.items() if rollouts}

    def _outcomes(self, rollout: Rollout) -> Transitions:
        """Of a rollout that has been screened."""
        screen = self._screens[rollout.buffers.group.name] if self._config.guard.enabled else None
        return transitions(rollout, self.collector.log, screen)

    def _screen(self, rollouts: list[Rollout]) -> Counter[str]:
        """Mark the huge inputs of these rollouts, and count all their outliers."""
        counts: Counter[str] = Counter()
        for rollout in rollouts:
            if self._config.guard.enabled:
                self._screens[rollout.buffers.group.name].examine(rollout)
            counts.update(rollout.outliers.counts)
        return counts

    def _explore(self, at: Position) -> dict[str, float]:
        """Set how much each policy explores in the rollout that starts `at` this place."""
        metrics = {}
        for name, learner in self.learners.items():
            if (amount := learner.exploration(self._budgets.place(name, at))) is not None:
                self.learning[name].actions.explore(amount)
                metrics[named(name, "exploration")] = amount
        return metrics

    def _members(self) -> dict[str, Any]:
        """The weights and buffers that learners have beside their policies."""
        states = {name: learner.network.state_dict() for name, learner in self.learners.items()}
        return {name: {k: x for k, x in state.items() if not k.startswith("policy.")} for name, state in states.items()}

    def _load_members(self, members: dict[str, Any]) -> None:
        for name, ours in self._members().items():
            for key in [*ours, *members[name]]:
                there, here = (list(x[key].shape) if key in x else "absent" for x in (members[name], ours))
                if there != here:
                    raise UsageError(f"The stored algorithm does not fit: {key} is {there} there and {here} here.")
                ours[key].copy_(members[name][key])

    def description(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "policies": describe_policies(self.policies, self.env),
            "groups": {group.name: group.policy for group in self.env.groups},
            "main_group": self.main_group,
        }

    def weights(self) -> dict[str, Any]:
        return {name: policy.state_dict() for name, policy in self.policies.items()}

    def chunks(self) -> Mapping[str, Sequence[Chunk]]:
        return {}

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
            "extras": {name: extras.state_dict() for name, extras in self.extras.items()},
            "episodes": self.episodes_state() if with_episodes else None,
            "league": self.league.state_dict() if self.league else None,
            "recent": asdict(self._recent),
            "budgets": dict(self._budgets.spent),
        }

    def load(self, state: dict[str, Any], same_env: bool) -> bool:
        for name, recovery in self.recoveries.items():
            recovery.load_state_dict(state["learners"][name])
            self.extras[name].load_state_dict(state.get("extras", {}).get(name, {}))
        if self.league and state["league"]:
            self.league.load_state_dict(state["league"])
        self.curriculum.load_state_dict(state["curriculum"])
        self._scoreboard.load_state_dict(state.get("scores", {}))
        self._load_screens(state.get("screens", {}))
        self._recent = FaultRate(**state["recent"])
        self._budgets.load(state.get("budgets", {}))
        if self._budgets.are_all_spent:
            self._reporter.note("Every policy has made all its decisions. To train on, raise policies.NAME.max_steps.")
        exact = same_env and state["episodes"] is not None
        if exact:
            self.collector.load_state_dict(state["episodes"])
        else:
            self.start()
        return exact

    def _load_screens(self, screens: dict[str, Any]) -> None:
        self.collector.screen.load_state_dict(screens.get("rewards", {}))
        if not screens:  # The first release did not note the sizes that it had seen, but its reward scale tells.
            for group in self.groups:
                self.collector.screen.trust(group.name, self.policies[group.policy].reward_scaler.size)
        for name in self._screens.keys() & screens.get("inputs", {}):
            self._screens[name].load_state_dict(screens["inputs"][name])
