"""Steps an env, and answers its faults: the episode is cut before any statistic sees the value, and the env reset."""

import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from surefoot.config.references import USER_ERRORS, describe_exception
from surefoot.envs.batch import BatchEnv, Failure
from surefoot.errors import EnvError, SurefootError
from surefoot.guard.incidents import Incident, Origin
from surefoot.rollouts.borders.env_border import EnvBorder, EnvFault
from surefoot.rollouts.buffers import GroupBuffers
from surefoot.rollouts.episodes import EpisodeLog
from surefoot.runtime.faults import ENV_ERROR, FiniteCheck

MAX_RESETS = 20
"""An env that starts this many episodes in a row with a fault will not get better."""
MAX_ERRORS = 8
"""Nor will one that raises this many times without a sound step in between."""
OUTAGE_SECONDS = 30.0
"""For so long an env that has played soundly is made again and again, since its simulator may be restarting."""
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 3.0


class BrokenEnv(Exception):
    def __init__(self, incident: Incident) -> None:
        self.incident = incident


calls_began: dict[int, float | None] = {}
"""By thread: when its call of an env began, or None between calls."""


def call_env(method: Callable[..., None], *arguments: Any) -> None:
    """Every call of an env goes through this function, which tells the watchdog that one is under way."""
    thread = threading.get_ident()
    outer, calls_began[thread] = calls_began.get(thread), time.monotonic()
    try:
        method(*arguments)
    finally:
        calls_began[thread] = outer


def _fault_of(failure: Failure, spoils_step: bool) -> EnvFault:
    evidence: dict[str, Any] = {"env": failure.env} | ({"traceback": failure.traceback} if failure.traceback else {})
    origin = Origin(*failure.line) if failure.line else None
    incident = Incident(failure.cause, f"{failure.message} in env {failure.env}", origin=origin, evidence=evidence)
    # Messages often hold a value or a count, which would make each repeat an incident of its own.
    place = failure.line or failure.message.partition("[")[0].partition(" ")[0]
    key = f"{failure.cause} {place} {failure.harmless}"
    return EnvFault(incident, key, failure.env, spoils_step, bystander=failure.bystander)


class GuardedEnv:
    def __init__(
        self,
        env: BatchEnv,
        all_buffers: list[GroupBuffers],
        log: EpisodeLog,
        check: FiniteCheck,
        fault_reward: float | None,
        report: Callable[[Incident, str], None],
    ) -> None:
        self._env, self._all_buffers, self._log = env, all_buffers, log
        self._fault_reward, self._report = fault_reward, report
        self._border, self._check = EnvBorder(env, all_buffers, check), check
        self._steps = 0
        self._errors = np.zeros(env.num_envs, int)
        """How often each env has raised, up to `_last_error`, without a sound step in between."""
        self._last_error = np.zeros(env.num_envs, int)
        self._failed_steps = np.zeros(env.num_envs, int)
        self.faults: list[Incident] = []
        """One for each, however many envs it took down and however many tries it took to make them again."""
        self.seconds = 0.0
        """Spent in the env's `step`; on a GPU, only in launching it."""

    def step(self, t: int) -> None:
        """Take step `t` of the rollout, and record its outcome in the log and the buffers."""
        start = time.perf_counter()
        try:
            call_env(self._env.step)
        except USER_ERRORS as error:
            self._fail_all(error, "step", range(self._env.num_envs))
        self.seconds += time.perf_counter() - start
        self._steps += 1
        self._log.record(t)
        for buffers in self._all_buffers:
            buffers.after_step.record(t)
        if self._env.failures or self._border.suspicious():
            self._repair(t)

    def reset(self, mask: Tensor | None) -> None:
        call_env(self._reset, None if mask is None else mask.cpu().numpy())
        if self._env.failures or self._border.suspicious():
            self._repair(None)

    def _reset(self, mask: np.ndarray | None) -> None:
        try:
            self._env.reset(None if mask is None else self._env.to_device(mask))
        except USER_ERRORS as error:
            self._fail_all(error, "reset", range(self._env.num_envs) if mask is None else np.flatnonzero(mask).tolist())

    def _reset_these(self, envs: set[int]) -> None:
        self._reset(np.isin(np.arange(self._env.num_envs), list(envs)))

    def _reset_patiently(self, envs: set[int]) -> None:
        """Try with growing pauses. To the watchdog this is one call of the env, so a signal ends it."""
        deadline, pause = time.monotonic() + OUTAGE_SECONDS, FIRST_PAUSE
        while True:
            time.sleep(pause)
            self._reset_these(envs)
            errors = [failure for failure in self._env.failures if failure.cause == ENV_ERROR]
            still_down = {failure.env for failure in errors}
            if not still_down or not still_down <= envs:  # Any other env has an episode that must first be cut.
                return
            if time.monotonic() > deadline:
                incident = _fault_of(errors[0], spoils_step=False).incident
                self._give_up(incident, f"it has not come back in {OUTAGE_SECONDS:g} seconds")
            self._env.failures = [failure for failure in self._env.failures if failure.cause != ENV_ERROR]
            envs, pause = still_down, min(2 * pause, LONGEST_PAUSE)

    def _fail_all(self, error: BaseException, method: str, envs: range | list[int]) -> None:
        """An error that the env has not laid to one of its copies has spoiled them all."""
        if isinstance(error, SurefootError):
            raise error
        message = f"{method}() raised {describe_exception(error).partition(chr(10))[0]}"
        frame = traceback.extract_tb(error.__traceback__)[-1]
        line, text = (frame.filename, frame.lineno or 0), "".join(traceback.format_exception(error))
        failure = Failure(0, ENV_ERROR, message, line=line, traceback=text)
        self._env.failures += failure.spread(dict.fromkeys(envs, method == "reset"))

    def _faults(self, t: int | None, after_reset: bool) -> list[EnvFault]:
        """The first fault of each env that has one. `t` is the latest step, if this rollout has had one."""
        failures, self._env.failures = self._env.failures, []
        faults: dict[int, EnvFault] = {}
        for failure in failures:
            # Resetting one env may take others with it, such as those in the same process.
            was_playing = t is not None and not (after_reset and self._log.ended(t)[failure.env])
            fault = _fault_of(failure, was_playing and not failure.in_reset)
            if failure.harmless:
                self._tell_harmless(fault)
                continue
            if not self._check.enabled:
                self._give_up(fault.incident, "the guard is off")
            if failure.cause == ENV_ERROR and failure.env not in faults:
                self._count_error(fault)
                self._failed_steps[failure.env] += t is not None and not after_reset and not failure.in_reset
            faults.setdefault(failure.env, fault).spoils_step |= fault.spoils_step
        if self._check.enabled:
            ended = torch.ones(self._env.num_envs, dtype=torch.bool) if t is None or after_reset else self._log.ended(t)
            for fault in self._border.search(ended):
                faults.setdefault(fault.env, fault).spoils_step |= fault.spoils_step
        return list(faults.values())

    def _tell_harmless(self, fault: EnvFault) -> None:
        if self._check.enabled:
            advice = "Widen the observation space, or clip the value to it."
            message = f"{fault.incident.message}."
            incident = replace(fault.incident, message=message, advice=advice, action="Used the value as it came.")
            incident.evidence["harmless"] = True
            self._report(incident, fault.key)

    def _count_error(self, fault: EnvFault) -> None:
        env = fault.env
        in_a_row = self._steps - self._last_error[env] <= 1
        self._errors[env] = self._errors[env] + 1 if in_a_row else 1
        self._last_error[env] = self._steps
        if self._errors[env] >= MAX_ERRORS:
            self._give_up(fault.incident, f"it has raised {MAX_ERRORS} times in a row")

    @staticmethod
    def _give_up(incident: Incident, reason: str) -> NoReturn:
        raise EnvError(f"{incident.evidence.get('traceback', '')}{incident.message}. Stopped, because {reason}.")

    def _repair(self, t: int | None) -> None:
        """Cut the episodes that step `t` spoiled, and reset their envs until they start soundly."""
        raised_before: set[int] = set()
        for resets in range(MAX_RESETS):
            if not (faults := self._faults(t, after_reset=resets > 0)):
                return
            raised = {fault.env for fault in faults if fault.incident.cause == ENV_ERROR}
            still_down = raised & raised_before
            bystanders = sum(fault.bystander for fault in faults)
            for fault in faults:
                self._answer(fault, t)
                if not fault.bystander:
                    self._record(fault, bystanders, counts=fault.env not in still_down)
            is_outage = any(self._failed_steps[env] < self._steps for env in still_down)
            call_env(self._reset_patiently if is_outage else self._reset_these, {fault.env for fault in faults})
            raised_before = raised
        raise BrokenEnv(faults[0].incident)

    def _answer(self, fault: EnvFault, t: int | None) -> None:
        incident = fault.incident
        renewed = "restarted" if incident.cause == ENV_ERROR else "reset"
        if t is None or not fault.spoils_step:
            incident.message += ", at the start of an episode."
            incident.action = f"{renewed.capitalize()} that env again and went on."
        else:
            episode, step = self._log.position(t, fault.env)
            incident.message += f", episode {episode:,}, step {step:,}."
            incident.evidence |= {"episode": episode, "episode_step": step}
            incident.action = f"Cut that episode {self._cut(t, fault.env)}, {renewed} the env and went on."

    def _record(self, fault: EnvFault, bystanders: int, counts: bool) -> None:
        incident = fault.incident
        if incident.cause != ENV_ERROR:  # An env that has raised is asked nothing more.
            incident = self._with_details(incident, fault.env)
        elif bystanders:
            incident.action += f" Did the same for the {bystanders:,} more that went down with it."
        if counts:
            self.faults.append(incident)
        self._report(incident, fault.key)

    def _with_details(self, incident: Incident, env: int) -> Incident:
        if details := self._env.describe(env):
            incident.message += f" The env says: {', '.join(f'{key} {value}' for key, value in details.items())}."
            incident.evidence["details"] = details
        line = self._env.suspect_line(env)
        return replace(incident, origin=Origin(*line)) if line and not incident.origin else incident

    def _cut(self, t: int, env: int) -> str:
        """Rewrite the record of step `t`, and say how."""
        terminates = self._fault_reward is not None
        self._log.failed[t, env] = True
        self._log.terminated[t, env], self._log.truncated[t, env] = terminates, False
        for outcomes in (buffers.outcomes for buffers in self._all_buffers):
            outcomes.reward[t, env] = (self._fault_reward or 0.0) * outcomes.acting[t, env]
            outcomes.team_reward[t, env] = 0.0
            outcomes.terminated[t, env], outcomes.truncated[t, env] = terminates, False
        return f"with a reward of {self._fault_reward:g}" if terminates else "at its last good observation"
