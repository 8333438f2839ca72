"""Plays a lineup in an env for one rollout, with the guard at the env's border and the sampler's."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from surefoot.config.schema import Config
from surefoot.envs.batch import BatchEnv
from surefoot.fused.mlp import covers
from surefoot.fused.sampling import FusedSampler
from surefoot.guard.incidents import Incident
from surefoot.policy.network import Inputs, Outputs, Policy
from surefoot.runs import trees
from surefoot.training.devices import Graphed, random_state, set_random_state
from surefoot.training.env_guard import GuardedEnv
from surefoot.training.episodes import EpisodeLog, Episodes
from surefoot.training.faults import Listener, Tripwire
from surefoot.training.fused_play import FusedPlay
from surefoot.training.sampler import checked_outputs, checked_team_values
from surefoot.training.seats import Lineup, Player, Rollout, Seat

TEAM_VALUE_ROWS = 8192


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


class Collector:
    def __init__(self, env: BatchEnv, lineup: Lineup, config: Config, steps: int, report: Listener) -> None:
        """`lineup` decides how much memory each group's agents get. Later ones must not need more."""
        self.env, self.steps, self._config, self._report = env, steps, config, report
        self.device = torch.device(config.device)
        for group in env.groups:
            if isinstance(policy := lineup[group.name].policy, Policy):
                group.order_keys(policy.blueprint.observation_space, policy.blueprint.action_space)
        sizes = {name: getattr(player.policy, "memory_size", 0) for name, player in lineup.items()}
        self.seats = [Seat(env, group, sizes[group.name], steps, self.device) for group in env.groups]
        self.log = EpisodeLog(env, self.seats, steps, self.device)
        self.tripwire = Tripwire(self.device, config.guard.enabled)
        self.defers = env.device is not None and env.device != "cpu" and env.state_dict() is not None
        """Whether a rollout runs without waiting for the device, and is repeated if it tripped the guard."""
        self._guarded = GuardedEnv(env, self.seats, self.log, self.tripwire, config.guard.fault_reward, self._tell)
        self._rollouts: dict[str, Rollout] = {}
        self._graphs: dict[Any, Graphed] = {}
        self._fused: dict[tuple[Seat, Player], FusedPlay | None] = {}
        self._handled = self._t = 0
        self._seat(lineup)  # Compiles, before the clock starts.

    def _seat(self, lineup: Lineup) -> list[tuple[Seat, Player]]:
        players = [(seat, lineup[seat.group.name]) for seat in self.seats]
        for seat, player in players:
            if player.learns and seat.group.name not in self._rollouts:
                self._rollouts[seat.group.name] = Rollout(seat, self.steps, self._config.sequence_length)
            if (seat, player) not in self._fused:
                self._fused[seat, player] = self._fuse(seat, player)
            elif fused := self._fused[seat, player]:
                fused.sampler.refresh()
        return players

    def _fuse(self, seat: Seat, player: Player) -> FusedPlay | None:
        config, policy = self._config, player.policy
        if not (config.fused and isinstance(policy, Policy) and covers(policy) and seat.action.is_cpu) or player.greedy:
            return None
        rollout = self._rollouts[seat.group.name] if player.learns else None
        report = self._tell if config.guard.enabled else None
        return FusedPlay(FusedSampler(policy, config.threads or 1), seat, rollout, report)

    def restart(self, mask: Tensor | None = None) -> None:
        """Start new episodes where `mask` [N] is true, or everywhere, and forget those under way."""
        self._guarded.reset(mask)
        envs = slice(None) if mask is None else mask.to(self.device)
        self.log.running[envs] = 0
        self.log.earlier_lives[slice(None) if mask is None else mask.cpu().numpy()] = 0
        for seat in self.seats:
            seat.memory[envs] = seat.discounted[envs] = 0

    def collect(self, lineup: Lineup) -> Experience:
        players, guarded = self._seat(lineup), self._guarded
        guarded.faults, guarded.seconds = [], 0.0
        with torch.no_grad():
            self._play_deferred(players) if self.defers else self._play(players)
        learning = [seat for seat, player in players if player.learns]
        rollouts = [self._rollouts[seat.group.name] for seat in learning]
        agent_steps = sum(int(seat.outcomes.acting[:-1].sum()) for seat in learning)
        steps = int(self.log.stepped().sum())
        episodes = self.log.close_rollout()
        return Experience(rollouts, self.log, episodes, steps, agent_steps, guarded.faults, guarded.seconds)

    def _play(self, players: list[tuple[Seat, Player]]) -> None:
        self.log.failed.zero_()
        for t in range(self.steps):
            if self._is_late(t):
                self._idle_from(t)
                break
            self._t = t
            for seat, player in players:
                self._decide(seat, player)
            self._guarded.step(t)
            for seat, player in players:
                self._finish_step(seat, player)
        for seat, player in players:
            seat.before_step.record(self.steps)
            if player.learns and isinstance(player.policy, Policy):
                if not ((fused := self._fused[seat, player]) and fused.value_last()):
                    self._value_last(seat, player.policy)
                if player.policy.blueprint.critic != "local":
                    self._value_team(seat, player.policy)

    def _is_late(self, t: int) -> bool:
        """Whether to give up the steps from `t` on, because others are waiting."""
        return False

    def _idle_from(self, t: int) -> None:
        """Nobody acts in the steps that are left, so the last decisions bootstrap from the rollout's end as usual."""
        for array in (self.log.terminated, self.log.truncated):
            array[t:] = False
        for array in (array for seat in self.seats for array in vars(seat.outcomes).values()):
            array[t:] = 0

    def _play_deferred(self, players: list[tuple[Seat, Player]]) -> None:
        before, random = trees.clone(self.state_dict()), random_state(self.device)
        work = functools.partial(self._play, players)
        capturable = self.env.capture_key() is not None and not self._config.network.encoder
        self.tripwire.deferred = True
        try:
            key = (*players, self.env.capture_key())
            (self._graphs.setdefault(key, Graphed(work)) if capturable and self.device.type == "cuda" else work)()
        finally:
            self.tripwire.deferred = False
        if self.tripwire.tripped():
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
        return checked_outputs(policy, inputs, with_value, self.tripwire, self._tell)

    def _decide(self, seat: Seat, player: Player) -> None:
        seat.before_step.record(self._t)
        if player.learns:
            self._rollouts[seat.group.name].before_step.record(self._t)
        if (fused := self._fused[seat, player]) and fused.decide(self._t):
            return
        acting, mask = seat.outcomes.acting[self._t], None if seat.mask is None else seat.mask.flatten(0, 1)
        if isinstance(player.policy, Policy):
            inputs = seat.inputs(player.policy, self._observe(seat, player), acting, None)
            inputs = inputs._replace(mask=None if mask is None else mask.to(self.device), recurrence=seat.recurrence())
            action = player.policy.actions.to_env(self._sample(seat, player, player.policy, inputs))
        elif player.policy == "random":
            action = seat.actions.to_env(seat.actions.uniform(acting.numel(), mask))
        else:
            return self.env.play_scripted(seat.group)
        seat.action.copy_(action.unflatten(0, seat.shape))

    def _observe(self, seat: Seat, player: Player) -> dict[str, Tensor]:
        if not player.learns:
            return seat.observations
        rollout, t = self._rollouts[seat.group.name], self._t
        if seat.memory.numel() and t % rollout.sequence_length == 0:
            rollout.memory[t // rollout.sequence_length] = seat.memory
        return {key: steps[t] for key, steps in rollout.observations.items()}

    def _sample(self, seat: Seat, player: Player, policy: Policy, inputs: Inputs) -> Tensor:
        with_value = player.learns and policy.blueprint.critic == "local"
        distribution, value, memory, _ = self._outputs(policy, inputs, with_value)
        action = distribution.mode() if player.greedy else distribution.sample()
        if memory is not None:
            own = seat.memory[..., : memory.shape[1]]
            own.copy_(torch.where(seat.outcomes.acting[self._t, ..., None], memory.view(own.shape), own))
        if player.learns:
            rollout = self._rollouts[seat.group.name]
            rollout.action[self._t] = action.unflatten(0, seat.shape)
            rollout.log_prob[self._t] = distribution.log_prob(action).view(seat.shape)
            if with_value:
                rollout.value[self._t] = value.view(seat.shape)
        return action

    def _finish_step(self, seat: Seat, player: Player) -> None:
        t, outcomes, fused = self._t, seat.outcomes, self._fused[seat, player]
        # Finding which envs were truncated would wait for the device, so a deferred rollout values them all.
        due = player.learns and (self.tripwire.deferred or seat.group.truncated.any())
        if due and isinstance(player.policy, Policy) and not (fused and fused.value_endings(t)):
            envs = slice(None) if self.defers else outcomes.truncated[t].any(1).nonzero()[:, 0]
            self._value_endings(seat, player.policy, envs)
        if seat.memory.numel():
            ended = outcomes.terminated[t] | outcomes.truncated[t] | self.log.ended(t)[:, None]
            seat.memory.masked_fill_(ended[..., None], 0)

    def _value_last(self, seat: Seat, policy: Policy) -> None:
        inputs = seat.inputs(policy, seat.observations, seat.outcomes.acting[-1], seat.state)
        value = self._outputs(policy, inputs._replace(recurrence=seat.recurrence()), True).value
        self._rollouts[seat.group.name].value[-1] = value.view(seat.shape)

    def _value_team(self, seat: Seat, policy: Policy) -> None:
        """A team's critic has no memory, so it values many steps at once."""
        rollout, stride = self._rollouts[seat.group.name], max(1, TEAM_VALUE_ROWS // math.prod(seat.shape))
        for first in range(0, self.steps, stride):
            steps = slice(first, min(first + stride, self.steps))
            seen = {key: stored[steps].flatten(0, 1) for key, stored in rollout.observations.items()}
            state = None if rollout.state is None else rollout.state[steps].flatten(0, 1)
            inputs = seat.inputs(policy, seen, seat.outcomes.acting[steps], state)
            rollout.value[steps] = checked_team_values(policy, inputs, self.tripwire, self._tell).view(-1, *seat.shape)

    def _value_endings(self, seat: Seat, policy: Policy, envs: Tensor | slice) -> None:
        """The value of the true last observation, with the memory from before the reset."""
        t, outcomes = self._t, seat.outcomes
        env_ended, truncated = self.log.ended(t)[envs, None], outcomes.truncated[t, envs]

        def last(final: Tensor, current: Tensor, ended: Tensor) -> Tensor:
            rows = envs if isinstance(envs, slice) else envs.to(final.device)
            ended = ended.reshape(*ended.shape, *[1] * (final.ndim - ended.ndim))
            return torch.where(ended, final[rows].to(self.device), current[rows].to(self.device))

        seen = {key: last(seat.final_observations[key], now, truncated) for key, now in seat.observations.items()}
        state = None if seat.state is None else last(seat.final_state, seat.state, env_ended)
        present = truncated | (seat.acting.to(self.device)[envs] & ~env_ended)
        inputs = seat.inputs(policy, seen, present, state)._replace(recurrence=seat.recurrence(envs))
        value = self._outputs(policy, inputs, True).value
        self._rollouts[seat.group.name].final_value[t, envs] = value.view(truncated.shape)

    def _live_state(self) -> dict[str, Tensor]:
        seats = {f"{seat.group.name}/{key}": x for seat in self.seats for key, x in seat.live_state().items()}
        return {"running": self.log.running, "finished": self.log.finished, **seats}

    def state_dict(self) -> dict[str, Any] | None:
        """None if the env cannot be saved."""
        simulator = self.env.state_dict()
        return None if simulator is None else {"simulator": simulator, "collector": self._live_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.env.load_state_dict(state["simulator"])
        for name, tensor in self._live_state().items():
            tensor.copy_(state["collector"][name])
