"""Steps an env, and answers its faults: the episode is cut before any statistic sees the value, and the env reset."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from surefoot.config.references import describe_exception
from surefoot.envs.batch import BatchEnv
from surefoot.errors import EnvError, SurefootError
from surefoot.guard.incidents import Incident, Origin
from surefoot.training.env_border import EnvBorder, EnvFault
from surefoot.training.episodes import EpisodeLog
from surefoot.training.faults import Tripwire
from surefoot.training.seats import Seat

MAX_RESETS = 20
"""An env that starts this many episodes in a row with a fault will not get better."""


class BrokenEnv(Exception):
    def __init__(self, incident: Incident) -> None:
        self.incident = incident


@contextlib.contextmanager
def _blaming_env() -> Iterator[None]:
    try:
        yield
    except SurefootError:
        raise
    except Exception as error:
        raise EnvError(f"The env raised {describe_exception(error)}") from error


class GuardedEnv:
    def __init__(
        self,
        env: BatchEnv,
        seats: list[Seat],
        log: EpisodeLog,
        tripwire: Tripwire,
        fault_reward: float | None,
        report: Callable[[Incident, str], None],
    ) -> None:
        self._env, self._seats, self._log, self._fault_reward, self._report = env, seats, log, fault_reward, report
        self._border = EnvBorder(env, seats, tripwire)
        self.faults: list[Incident] = []
        self.seconds = 0.0
        """Spent in the env's `step`; on a GPU, only in launching it."""

    def step(self, t: int) -> None:
        """Take step `t` of the rollout, and record its outcome in the log and the seats."""
        start = time.perf_counter()
        with _blaming_env():
            self._env.step()
        self.seconds += time.perf_counter() - start
        self._log.record(t)
        for seat in self._seats:
            seat.after_step.record(t)
        if self._border.suspicious():
            self._repair(t)

    def reset(self, mask: Tensor | None) -> None:
        self._reset(mask)
        if self._border.suspicious():
            self._repair(None)

    def _reset(self, mask: Tensor | None) -> None:
        with _blaming_env():
            self._env.reset(None if mask is None else self._env.to_device(mask.cpu().numpy()))

    def _repair(self, t: int | None) -> None:
        """Cut the episodes that step `t` spoiled, and reset their envs until they start soundly."""
        envs = torch.arange(self._env.num_envs)
        for _ in range(MAX_RESETS):
            faults = self._border.search(envs >= 0 if t is None else self._log.ended(t))
            if not faults:
                return
            for fault in faults:
                self._answer(fault, t)
            self._reset(torch.isin(envs, torch.tensor([fault.env for fault in faults])))
            t = None
        raise BrokenEnv(faults[0].incident)

    def _answer(self, fault: EnvFault, t: int | None) -> None:
        incident = fault.incident
        if t is None or not fault.spoils_step:
            incident.message += ", at the start of an episode."
            incident.action = "Reset that env again and went on."
        else:
            episode, step = self._log.position(t, fault.env)
            incident.message += f", episode {episode:,}, step {step:,}."
            incident.evidence |= {"episode": episode, "episode_step": step}
            incident.action = f"Cut that episode {self._cut(t, fault.env)}, reset the env and went on."
        if details := self._env.describe(fault.env):
            incident.message += f" The env says: {', '.join(f'{key} {value}' for key, value in details.items())}."
            incident.evidence["details"] = details
        if line := self._env.suspect_line(fault.env):
            incident = replace(incident, origin=Origin(*line))
        self.faults.append(incident)
        self._report(incident, fault.key)

    def _cut(self, t: int, env: int) -> str:
        """Rewrite the record of step `t`, and say how."""
        terminates, log = self._fault_reward is not None, self._log
        log.failed[t, env], log.terminated[t, env], log.truncated[t, env] = True, terminates, False
        for outcomes in (seat.outcomes for seat in self._seats):
            outcomes.reward[t, env] = (self._fault_reward or 0.0) * outcomes.acting[t, env]
            outcomes.team_reward[t, env] = 0.0
            outcomes.terminated[t, env], outcomes.truncated[t, env] = terminates, False
        return f"with a reward of {self._fault_reward:g}" if terminates else "at its last good observation"
