"""Plays a lineup in an env for one rollout, with the guard at the env's border and the sampler's."""

import contextlib
import functools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from surefoot.config.references import describe_exception
from surefoot.config.schema import Config
from surefoot.envs.batch import BatchEnv
from surefoot.errors import EnvError, SurefootError
from surefoot.guard.incidents import Incident
from surefoot.policy.network import Inputs, Outputs, Policy
from surefoot.runs import trees
from surefoot.training.devices import Graphed, random_state, set_random_state
from surefoot.training.env_border import EnvBorder, EnvFault
from surefoot.training.episodes import EpisodeLog, Episodes
from surefoot.training.faults import Listener, Tripwire
from surefoot.training.sampler import checked_outputs
from surefoot.training.seats import Lineup, Player, Rollout, Seat

MAX_RESETS = 20
"""An env that starts this many episodes in a row with a fault will not get better."""


class BrokenEnv(Exception):
    def __init__(self, incident: Incident) -> None:
        self.incident = incident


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
        self._env_seconds = 0.0
        self._border = EnvBorder(env, self.seats, self.tripwire)
        self._rollouts: dict[str, Rollout] = {}
        self._graphs: dict[Any, Graphed] = {}
        self._faults: list[Incident] = []
        self._handled = self._t = 0

    def restart(self, mask: Tensor | None = None) -> None:
        """Start new episodes where `mask` [N] is true, or everywhere, and forget those under way."""
        self._reset(mask)
        self._repair(None)
        envs = slice(None) if mask is None else mask.to(self.device)
        self.log.running[envs] = 0
        for seat in self.seats:
            seat.memory[envs] = seat.discounted[envs] = 0

    def collect(self, lineup: Lineup) -> Experience:
        learning = [seat for seat in self.seats if lineup[seat.group.name].learns]
        for seat in learning:
            if seat.group.name not in self._rollouts:
                self._rollouts[seat.group.name] = Rollout(seat, self.steps, self._config.sequence_length)
        self._faults = []
        with torch.no_grad():
            self._play_deferred(lineup) if self.defers else self._play(lineup)
        rollouts = [self._rollouts[seat.group.name] for seat in learning]
        agent_steps = sum(int(seat.outcomes.acting[:-1].sum()) for seat in learning)
        steps = int(self.log.stepped().sum())
        return Experience(rollouts, self.log, self.log.close_rollout(), steps, agent_steps, self._faults)

    def take_env_seconds(self) -> float:
        """The time spent in the env's `step` since the last call. On a GPU, only that of launching it."""
        seconds, self._env_seconds = self._env_seconds, 0.0
        return seconds

    def _play(self, lineup: Lineup) -> None:
        self.log.failed.zero_()
        players = [(seat, lineup[seat.group.name]) for seat in self.seats]
        for self._t in range(self.steps):
            for seat, player in players:
                self._decide(seat, player)
            start = time.perf_counter()
            with self._blaming_env():
                self.env.step()
            self._env_seconds += time.perf_counter() - start
            self._record()
            if self._border.suspicious():
                self._repair(self._t)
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

    def _record(self) -> None:
        t = self._t
        self.log.record(t)
        for seat in self.seats:
            outcomes = seat.outcomes
            outcomes.reward[t], outcomes.terminated[t] = seat.reward, seat.terminated
            outcomes.truncated[t] = seat.truncated
            if seat.team_reward is not None:
                outcomes.team_reward[t] = seat.team_reward

    def _finish_step(self, seat: Seat, player: Player) -> None:
        t = self._t
        truncated = seat.outcomes.truncated[t]
        if player.learns and isinstance(player.policy, Policy) and (self.tripwire.deferred or truncated.any()):
            # Finding which envs need it would wait for the device, so a deferred rollout values them all.
            self._value_endings(seat, player.policy, slice(None) if self.defers else truncated.any(1).nonzero()[:, 0])
        if seat.memory.numel():
            seat.memory.masked_fill_(
                (seat.outcomes.terminated[t] | truncated | self.log.ended(t)[:, None])[..., None], 0
            )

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

    def _repair(self, t: int | None) -> None:
        """Cut the episodes that step `t` spoiled, and reset their envs until they start soundly."""
        for _ in range(MAX_RESETS):
            fresh = torch.ones(self.env.num_envs, dtype=torch.bool)
            faults = self._border.search(fresh if t is None else self.log.ended(t)) if self.tripwire.enabled else []
            if not faults:
                return
            for fault in faults:
                self._cut(fault, t)
            self._reset(torch.isin(torch.arange(self.env.num_envs), torch.tensor([fault.env for fault in faults])))
            t = None
        raise BrokenEnv(faults[0].incident)

    def _cut(self, fault: EnvFault, t: int | None) -> None:
        incident, env, penalty = fault.incident, fault.env, self._config.guard.fault_reward
        if t is None or not fault.spoils_step:
            incident.message += ", at the start of an episode."
            incident.action = "Reset that env again and went on."
        else:
            episode, step = self.log.position(t, env)
            incident.message += f", episode {episode:,}, step {step:,}."
            incident.evidence |= {"episode": episode, "episode_step": step}
            how = "at its last good observation" if penalty is None else f"with a reward of {penalty:g}"
            incident.action = f"Cut that episode {how}, reset the env and went on."
            self.log.failed[t, env], self.log.truncated[t, env] = True, False
            self.log.terminated[t, env] = penalty is not None
            for outcomes in (seat.outcomes for seat in self.seats):
                outcomes.reward[t, env] = (penalty or 0.0) * outcomes.acting[t, env]
                outcomes.team_reward[t, env] = 0.0
                outcomes.terminated[t, env], outcomes.truncated[t, env] = penalty is not None, False
        if details := self.env.describe(env):
            incident.message += f" The env says: {', '.join(f'{key} {value}' for key, value in details.items())}."
            incident.evidence["details"] = details
        self._faults.append(incident)
        self._tell(incident, fault.key)

    def _reset(self, mask: Tensor | None) -> None:
        with self._blaming_env():
            self.env.reset(None if mask is None else self.env.to_device(mask.cpu().numpy()))

    @contextlib.contextmanager
    def _blaming_env(self) -> Iterator[None]:
        try:
            yield
        except SurefootError:
            raise
        except Exception as error:
            raise EnvError(f"The env raised {describe_exception(error)}") from error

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
