"""Plays policies in an env for one rollout, with the guard at the env's border and the sampler's."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from surefoot.config.schema import Config
from surefoot.envs.batch import BatchEnv
from surefoot.fused.coverage import fusion
from surefoot.fused.operations import kernels_for
from surefoot.fused.sampling import FusedSampler
from surefoot.guard.incidents import Incident
from surefoot.policy.actions import Distribution
from surefoot.policy.layers import using
from surefoot.policy.network import Inputs, Outputs, Policy
from surefoot.rollouts.borders.env_guard import GuardedEnv
from surefoot.rollouts.borders.reward_screen import RewardScreen
from surefoot.rollouts.borders.sampler import checked_outputs, checked_team_values
from surefoot.rollouts.buffers import Actor, GroupBuffers, Outliers, PolicyMap, Rollout
from surefoot.rollouts.episodes import EpisodeLog, Episodes
from surefoot.rollouts.fused_play import FusedPlay
from surefoot.runs import trees
from surefoot.runtime.devices import Graphed, random_state, set_random_state
from surefoot.runtime.faults import FiniteCheck, Listener

TEAM_VALUE_ROWS, CACHED_ROWS = 8192, 1024
"""The rows that a team's critic values at a time. On a CPU, their activations should stay in the cache."""


@dataclass
class Experience:
    rollouts: list[Rollout]
    """Of the groups that learn. The next `collect` overwrites them."""
    log: EpisodeLog
    episodes: Episodes
    steps: int
    agent_steps: int
    faults: list[Incident]
    """Of the env."""
    env_seconds: float
    has_blow_ups: bool


def _explore(buffers: GroupBuffers, actor: Actor, distribution: Distribution, mask: Tensor | None) -> Tensor:
    if actor.exploration is None:
        return distribution.sample()
    noise = buffers.next_noise(actor.exploration.correlation)
    if not actor.exploration.at_random:
        return distribution.sample(noise)
    return buffers.random_play.uniform(math.prod(buffers.shape), mask, noise)


class Collector:
    def __init__(
        self,
        env: BatchEnv,
        policy_map: PolicyMap,
        config: Config,
        steps: int,
        report: Listener,
        *,
        screens: bool = False,
        keeps_endings: bool = False,
    ) -> None:
        """`policy_map` decides how much memory each group's agents get. Later ones must not need more.

        With `screens`, huge rewards are marked, if the guard is on. `transitions` needs `keeps_endings`.
        """
        self._keeps_endings = keeps_endings
        self.env, self.steps, self._config, self._report = env, steps, config, report
        self.device = torch.device(config.device)
        for group in env.groups:
            if isinstance(policy := policy_map[group.name].policy, Policy):
                group.order_keys(policy.spec.observation_space, policy.spec.action_space)
        sizes = {name: getattr(actor.policy, "memory_size", 0) for name, actor in policy_map.items()}
        self.all_buffers = [GroupBuffers(env, group, sizes[group.name], steps, self.device) for group in env.groups]
        self.log = EpisodeLog(env, self.all_buffers, steps, self.device)
        self.check = FiniteCheck(self.device, config.guard.enabled)
        self.defers = env.device is not None and env.device != "cpu" and env.state_dict() is not None
        """Whether a rollout runs without waiting for the device, and is repeated if it tripped the guard."""
        self._guarded = GuardedEnv(
            env, self.all_buffers, self.log, self.check, fault_reward=config.guard.fault_reward, report=self._tell
        )
        self.screen = RewardScreen(self.all_buffers, self.log, report)
        self.screens = screens and config.guard.enabled
        self._rollouts: dict[str, Rollout] = {}
        self._graphs: dict[Any, Graphed] = {}
        self._fused: dict[tuple[GroupBuffers, Actor], FusedPlay | None] = {}
        self._handled = self._t = 0
        self._packed: dict[Any, Any] = {}
        networks = (actor.policy for actor in policy_map.values() if isinstance(actor.policy, Policy))
        self._kernels = kernels_for(networks, config, self._packed)
        self._assign(policy_map)  # Compiles, before the clock starts.

    def _assign(self, policy_map: PolicyMap) -> list[tuple[GroupBuffers, Actor]]:
        actors = [(buffers, policy_map[buffers.group.name]) for buffers in self.all_buffers]
        for buffers, actor in actors:
            if actor.learns and buffers.group.name not in self._rollouts:
                length = self._config.of_policy(buffers.group.policy).sequence_length
                rollout = Rollout(buffers, self.steps, length, self._keeps_endings)
                if isinstance(actor.policy, Policy) and actor.policy.spec.critic == "attention":
                    rollout.baseline = torch.zeros_like(rollout.log_prob)
                self._rollouts[buffers.group.name] = rollout
            if actor.exploration and actor.exploration.correlation and buffers.noise is None:
                buffers.noise = torch.randn(buffers.action.flatten(0, 1).shape, device=self.device)
            if (buffers, actor) not in self._fused:
                self._fused[buffers, actor] = self._fuse(buffers, actor)
            elif fused := self._fused[buffers, actor]:
                fused.sampler.refresh()
        return actors

    def _fuse(self, buffers: GroupBuffers, actor: Actor) -> FusedPlay | None:
        config, policy = self._config, actor.policy
        if actor.greedy or not buffers.action.is_cpu:
            return None
        if not isinstance(policy, Policy) or not fusion(policy, config).sampling:
            return None
        rollout = self._rollouts[buffers.group.name] if actor.learns else None
        report = self._tell if config.guard.enabled else None
        return FusedPlay(FusedSampler(policy, config.threads or 1, actor.learns), buffers, rollout, report)

    def restart(self, mask: Tensor | None = None) -> None:
        """Start new episodes where `mask` [N] is true, or everywhere, and forget those under way."""
        self._guarded.reset(mask)
        envs = slice(None) if mask is None else mask.to(self.device)
        self.log.running[envs] = 0
        on_host = np.ones(self.env.num_envs, bool) if mask is None else mask.cpu().numpy()
        self.log.earlier_lives[on_host] = 0
        self.screen.forget(on_host)
        for buffers in self.all_buffers:
            buffers.memory[envs] = buffers.discounted[envs] = 0

    def collect(self, policy_map: PolicyMap) -> Experience:
        actors, guarded = self._assign(policy_map), self._guarded
        guarded.faults, guarded.seconds = [], 0.0
        self.log.open_rollout()
        self._packed.clear()
        with torch.no_grad(), using(self._kernels):
            if self.defers:
                self._play_deferred(actors)
            else:
                self._play(actors)
        learning = [buffers for buffers, actor in actors if actor.learns]
        rollouts = [self._rollouts[buffers.group.name] for buffers in learning]
        agent_steps = sum(int(buffers.outcomes.acting[:-1].sum()) for buffers in learning)
        steps = int(self.log.stepped().sum())
        episodes, outliers = self.screen.close_rollout() if self.screens else (self.log.close_rollout(), {})
        for rollout in rollouts:
            rollout.outliers = outliers.get(rollout.buffers.group.name) or Outliers()
        return Experience(
            rollouts=rollouts,
            log=self.log,
            episodes=episodes,
            steps=steps,
            agent_steps=agent_steps,
            faults=guarded.faults,
            env_seconds=guarded.seconds,
            has_blow_ups=any(rollout.outliers.blow_ups is not None for rollout in rollouts),
        )

    def _play(self, actors: list[tuple[GroupBuffers, Actor]]) -> None:
        self.log.failed.zero_()
        for t in range(self.steps):
            if self._is_late(t):
                self._idle_from(t)
                break
            self._t = t
            for buffers, actor in actors:
                self._decide(buffers, actor)
            self._guarded.step(t)
            for buffers, actor in actors:
                self._finish_step(buffers, actor)
        for buffers, actor in actors:
            buffers.before_step.record(self.steps)
            if actor.learns and isinstance(actor.policy, Policy) and actor.policy.values_states:
                if not ((fused := self._fused[buffers, actor]) and fused.value_last()):
                    self._value_last(buffers, actor.policy)
                if actor.policy.spec.critic != "local" and not (fused and fused.value_team()):
                    self._value_team(buffers, actor.policy)

    def _is_late(self, t: int) -> bool:
        """Whether to give up the steps from `t` on, because others are waiting."""
        return False

    def _idle_from(self, t: int) -> None:
        """Nobody acts in the steps that are left, so the last decisions bootstrap from the rollout's end as usual."""
        for array in (self.log.terminated, self.log.truncated):
            array[t:] = False
        for array in (array for buffers in self.all_buffers for array in vars(buffers.outcomes).values()):
            array[t:] = 0

    def _play_deferred(self, actors: list[tuple[GroupBuffers, Actor]]) -> None:
        before, random = trees.clone(self.state_dict()), random_state(self.device)
        work = functools.partial(self._play, actors)
        capturable = self.env.capture_key() is not None and not self._config.network.encoder
        self.check.deferred = True
        try:
            key = (*actors, self.env.capture_key())
            if capturable and self.device.type == "cuda":
                self._graphs.setdefault(key, Graphed(work))()
            else:
                work()
        finally:
            self.check.deferred = False
        if self.check.tripped():
            self.load_state_dict(before)
            set_random_state(self.device, random)
            handled = self._handled
            work()
            if self._handled == handled:
                message = "A rollout held invalid numbers, but none when it was played again from the same state."
                self._tell(Incident("transient-corruption", message, action="Used the second one."), "rollout")

    def _tell(self, incident: Incident, key: str) -> None:
        self._handled += 1
        self._report(incident, key, self._t * self.env.num_envs)

    def _outputs(self, policy: Policy, inputs: Inputs, with_value: bool) -> Outputs:
        return checked_outputs(policy, inputs, with_value, self.check, self._tell)

    def _decide(self, buffers: GroupBuffers, actor: Actor) -> None:
        buffers.before_step.record(self._t)
        if actor.learns:
            self._rollouts[buffers.group.name].before_step.record(self._t)
        if (fused := self._fused[buffers, actor]) and fused.decide(self._t):
            return
        acting, mask = buffers.outcomes.acting[self._t], None if buffers.mask is None else buffers.mask.flatten(0, 1)
        if isinstance(actor.policy, Policy):
            inputs = buffers.inputs(actor.policy, self._observe(buffers, actor), acting, None)
            inputs = inputs._replace(
                mask=None if mask is None else mask.to(self.device), recurrence=buffers.recurrence()
            )
            action = actor.policy.actions.to_env(self._sample(buffers, actor, actor.policy, inputs))
        elif actor.policy == "random":
            action = buffers.actions.to_env(buffers.actions.uniform(acting.numel(), mask))
        else:
            return self._play_scripted(buffers, actor)
        buffers.action.copy_(action.unflatten(0, buffers.shape))

    def _play_scripted(self, buffers: GroupBuffers, actor: Actor) -> None:
        self.env.play_scripted(buffers.group)
        if actor.learns:
            action = buffers.actions.from_env(buffers.action.flatten(0, 1))
            self._rollouts[buffers.group.name].action[self._t] = action.unflatten(0, buffers.shape)

    def _observe(self, buffers: GroupBuffers, actor: Actor) -> dict[str, Tensor]:
        if not actor.learns:
            return buffers.observations
        rollout, t = self._rollouts[buffers.group.name], self._t
        if buffers.memory.numel() and t % rollout.sequence_length == 0:
            rollout.memory[t // rollout.sequence_length] = buffers.memory
        return {key: steps[t] for key, steps in rollout.observations.items()}

    def _sample(self, buffers: GroupBuffers, actor: Actor, policy: Policy, inputs: Inputs) -> Tensor:
        with_value = actor.learns and policy.spec.critic == "local"
        distribution, value, memory, _ = self._outputs(policy, inputs, with_value)
        action = distribution.mode() if actor.greedy else _explore(buffers, actor, distribution, inputs.mask)
        if memory is not None:
            own = buffers.memory[..., : memory.shape[1]]
            acting, new = buffers.outcomes.acting[self._t, ..., None], memory.view(own.shape)
            own.copy_(new if acting.is_cpu and acting.all() else torch.where(acting, new, own))
        if actor.learns:
            rollout = self._rollouts[buffers.group.name]
            rollout.action[self._t] = action.unflatten(0, buffers.shape)
            if policy.spec.head == "plain":
                rollout.log_prob[self._t] = distribution.log_prob(action).view(buffers.shape)
            if with_value:
                rollout.value[self._t] = value.view(buffers.shape)
        return action

    def _finish_step(self, buffers: GroupBuffers, actor: Actor) -> None:
        t, outcomes, fused = self._t, buffers.outcomes, self._fused[buffers, actor]
        if actor.learns and self._keeps_endings:
            self._rollouts[buffers.group.name].after_step.record(t)
        if actor.learns and isinstance(actor.policy, Policy) and actor.policy.values_states:
            # Finding which envs were truncated would wait for the device, so a deferred rollout values them all.
            due = self.check.deferred or buffers.group.truncated.any()
            if due and not (fused and fused.value_endings(t)):
                envs = slice(None) if self.defers else outcomes.truncated[t].any(1).nonzero()[:, 0]
                self._value_endings(buffers, actor.policy, envs)
        if buffers.memory.numel():
            buffers.forget(t, self.log.ended(t))

    def _value_last(self, buffers: GroupBuffers, policy: Policy) -> None:
        inputs = buffers.inputs(policy, buffers.observations, buffers.outcomes.acting[-1], buffers.state)
        value = self._outputs(policy, inputs._replace(recurrence=buffers.recurrence()), True).value
        self._rollouts[buffers.group.name].value[-1] = value.view(buffers.shape)

    def _value_team(self, buffers: GroupBuffers, policy: Policy) -> None:
        """A team's critic has no memory, so it values many steps at once."""
        rollout = self._rollouts[buffers.group.name]
        stride = max(1, (CACHED_ROWS if self.device.type == "cpu" else TEAM_VALUE_ROWS) // math.prod(buffers.shape))
        for first in range(0, self.steps, stride):
            steps = slice(first, min(first + stride, self.steps))
            seen = {key: stored[steps].flatten(0, 1) for key, stored in rollout.observations.items()}
            state = None if rollout.state is None else rollout.state[steps].flatten(0, 1)
            inputs = buffers.inputs(policy, seen, buffers.outcomes.acting[steps], state)
            action = None if rollout.baseline is None else rollout.action[steps].flatten(0, 2)
            value, baseline = checked_team_values(policy, inputs, action, self.check, self._tell)
            rollout.value[steps] = value.view(-1, *buffers.shape)
            if rollout.baseline is not None and baseline is not None:
                rollout.baseline[steps] = baseline.view(-1, *buffers.shape)

    def _value_endings(self, buffers: GroupBuffers, policy: Policy, envs: Tensor | slice) -> None:
        """The value of the true last observation, with the memory from before the reset."""
        t, outcomes = self._t, buffers.outcomes
        env_ended, truncated = self.log.ended(t)[envs, None], outcomes.truncated[t, envs]

        def last(final: Tensor, current: Tensor, ended: Tensor) -> Tensor:
            rows = envs if isinstance(envs, slice) else envs.to(final.device)
            ended = ended.reshape(*ended.shape, *[1] * (final.ndim - ended.ndim))
            return torch.where(ended, final[rows].to(self.device), current[rows].to(self.device))

        seen = {key: last(buffers.final_observations[key], now, truncated) for key, now in buffers.observations.items()}
        state = None if buffers.state is None else last(buffers.final_state, buffers.state, env_ended)
        present = truncated | (buffers.acting.to(self.device)[envs] & ~env_ended)
        inputs = buffers.inputs(policy, seen, present, state)._replace(recurrence=buffers.recurrence(envs))
        value = self._outputs(policy, inputs, True).value
        self._rollouts[buffers.group.name].final_value[t, envs] = value.view(truncated.shape)

    def _live_state(self) -> dict[str, Tensor]:
        all_buffers = {
            f"{buffers.group.name}/{key}": x for buffers in self.all_buffers for key, x in buffers.live_state().items()
        }
        log = {"running": self.log.running, "team_running": self.log.team_running, "finished": self.log.finished}
        return log | all_buffers

    def state_dict(self) -> dict[str, Any] | None:
        """None if the env cannot be saved."""
        simulator = self.env.state_dict()
        return None if simulator is None else {"simulator": simulator, "collector": self._live_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.env.load_state_dict(state["simulator"])
        for name, tensor in self._live_state().items():
            tensor.copy_(
                state["collector"].get(name, tensor)
            )  # Older checkpoints lack some, and so may other settings.
