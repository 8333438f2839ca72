"""Plays a lineup in an env for one rollout, with the guard at the env's border and the sampler's."""

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from surefoot.config.schema import Config
from surefoot.envs.batch import BatchEnv
from surefoot.guard.incidents import Incident
from surefoot.policy.network import Inputs, Outputs, Policy
from surefoot.runs import trees
from surefoot.training.devices import Graphed, random_state, set_random_state
from surefoot.training.env_guard import GuardedEnv
from surefoot.training.episodes import EpisodeLog, Episodes
from surefoot.training.faults import Listener, Tripwire
from surefoot.training.sampler import checked_outputs
from surefoot.training.seats import Lineup, Player, Rollout, Seat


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
        sizes = {name: getattr(player.policy, "memory_size", 0) for name, player in lineup.items()}
        self.seats = [Seat(env, group, sizes[group.name], steps, self.device) for group in env.groups]
        self.log = EpisodeLog(env, self.seats, steps, self.device)
        self.tripwire = Tripwire(self.device, config.guard.enabled)
        self.defers = env.device is not None and env.device != "cpu" and env.state_dict() is not None
        """Whether a rollout runs without waiting for the device, and is repeated if it tripped the guard."""
        self._guarded = GuardedEnv(env, self.seats, self.log, self.tripwire, config.guard.fault_reward, self._tell)
        self._rollouts: dict[str, Rollout] = {}
        self._graphs: dict[Any, Graphed] = {}
        self._handled = self._t = 0

    def restart(self, mask: Tensor | None = None) -> None:
        """Start new episodes where `mask` [N] is true, or everywhere, and forget those under way."""
        self._guarded.reset(mask)
        envs = slice(None) if mask is None else mask.to(self.device)
        self.log.running[envs] = 0
        for seat in self.seats:
            seat.memory[envs] = seat.discounted[envs] = 0

    def collect(self, lineup: Lineup) -> Experience:
        learning = [seat for seat in self.seats if lineup[seat.group.name].learns]
        for seat in learning:
            if seat.group.name not in self._rollouts:
                self._rollouts[seat.group.name] = Rollout(seat, self.steps, self._config.sequence_length)
        guarded = self._guarded
        guarded.faults, guarded.seconds = [], 0.0
        with torch.no_grad():
            self._play_deferred(lineup) if self.defers else self._play(lineup)
        rollouts = [self._rollouts[seat.group.name] for seat in learning]
        agent_steps = sum(int(seat.outcomes.acting[:-1].sum()) for seat in learning)
        steps = int(self.log.stepped().sum())
        episodes = self.log.close_rollout()
        return Experience(rollouts, self.log, episodes, steps, agent_steps, guarded.faults, guarded.seconds)

    def _play(self, lineup: Lineup) -> None:
        self.log.failed.zero_()
        players = [(seat, lineup[seat.group.name]) for seat in self.seats]
        for t in range(self.steps):
            self._t = t
            for seat, player in players:
                self._decide(seat, player)
            self._guarded.step(t)
            for seat, player in players:
                self._finish_step(seat, player)
        for seat, player in players:
            seat.outcomes.acting[-1] = seat.acting
            if player.learns and isinstance(player.policy, Policy):
                inputs = seat.inputs(player.policy, seat.observations, seat.outcomes.acting[-1], seat.state)
                value = self._outputs(player.policy, inputs._replace(recurrence=seat.recurrence()), True).value
                self._rollouts[seat.group.name].value[-1] = value.view(seat.shape)

    def _play_deferred(self, lineup: Lineup) -> None:
        before, random = trees.clone(self.state_dict()), random_state(self.device)
        work = functools.partial(self._play, lineup)
        capturable = self.env.capture_key() is not None and not self._config.network.encoder
        self.tripwire.deferred = True
        try:
            key = (*lineup.values(), self.env.capture_key())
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
        acting = seat.outcomes.acting[self._t].copy_(seat.acting)
        mask = None if seat.mask is None else seat.mask.flatten(0, 1)
        if isinstance(player.policy, Policy):
            inputs = seat.inputs(player.policy, self._observe(seat, player), acting, seat.state)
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
        for stored, shown in ((rollout.mask, seat.mask), (rollout.state, seat.state)):
            if stored is not None:
                stored[t] = shown
        if seat.memory.numel() and t % rollout.sequence_length == 0:
            rollout.memory[t // rollout.sequence_length] = seat.memory
        return {key: rollout.observations[key][t].copy_(array) for key, array in seat.observations.items()}

    def _sample(self, seat: Seat, player: Player, policy: Policy, inputs: Inputs) -> Tensor:
        distribution, value, memory, _ = self._outputs(policy, inputs, player.learns)
        action = distribution.mode() if player.greedy else distribution.sample()
        if memory is not None:
            own = seat.memory[..., : memory.shape[1]]
            own.copy_(torch.where(seat.outcomes.acting[self._t, ..., None], memory.view(own.shape), own))
        if player.learns:
            rollout = self._rollouts[seat.group.name]
            rollout.action[self._t] = action.unflatten(0, seat.shape)
            rollout.log_prob[self._t] = distribution.log_prob(action).view(seat.shape)
            rollout.value[self._t] = value.view(seat.shape)
        return action

    def _finish_step(self, seat: Seat, player: Player) -> None:
        t = self._t
        truncated = seat.outcomes.truncated[t]
        if player.learns and isinstance(player.policy, Policy) and (self.tripwire.deferred or truncated.any()):
            # Finding which envs need it would wait for the device, so a deferred rollout values them all.
            self._value_endings(seat, player.policy, slice(None) if self.defers else truncated.any(1).nonzero()[:, 0])
        if seat.memory.numel():
            ended = seat.outcomes.terminated[t] | truncated | self.log.ended(t)[:, None]
            seat.memory.masked_fill_(ended[..., None], 0)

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
