"""One watch over one process: installs the hooks, and decides what happens when one of them finds harm."""

import multiprocessing
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from surefoot.errors import NumericalFault, UsageError
from surefoot.guard.diagnosis.evidence import Evidence, Harm
from surefoot.guard.diagnosis.trace import Tracer
from surefoot.guard.evidence import frames
from surefoot.guard.evidence.history import History
from surefoot.guard.evidence.tracker import Tracker
from surefoot.guard.evidence.trails import Ledger, Trail
from surefoot.guard.incidents import Incident, Origin, render
from surefoot.guard.watching.copies.buffers import Buffers
from surefoot.guard.watching.copies.snapshots import sound_state
from surefoot.guard.watching.hooks.arrays import ArrayHooks
from surefoot.guard.watching.hooks.context import Found, HookContext
from surefoot.guard.watching.hooks.envs import EnvHooks
from surefoot.guard.watching.hooks.loaders import LoaderHooks
from surefoot.guard.watching.hooks.operators import OperatorHooks
from surefoot.guard.watching.hooks.samplers import SamplerHooks
from surefoot.guard.watching.hooks.saving import SavingHooks
from surefoot.guard.watching.hooks.states import OptimiserStates
from surefoot.guard.watching.hooks.updates import UpdateHooks
from surefoot.guard.watching.hooks.workers import WorkerHooks
from surefoot.guard.watching.options import Options
from surefoot.guard.watching.processes import ranks
from surefoot.guard.watching.processes.session import Session
from surefoot.guard.watching.recorder import Recorder, mask
from surefoot.guard.watching.symptoms import Symptoms

_REFUSAL = "_surefoot_refusal"


class Stop(SystemExit):
    """Unwinds the program after an incident: it passes `except Exception`, runs `finally`, and exits with status 3."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.code = NumericalFault.exit_status


class _StopTask(Exception):
    """Ends one task of a multiprocessing pool, and arrives as a Stop in the process that asked for its result."""

    def __reduce__(self) -> Any:
        return Stop, self.args


class Watcher:
    active: "Watcher | None" = None

    def __init__(self, options: Options, session: Session | None = None) -> None:
        self.options = options
        self._session = session
        self.stopped: Incident | None = None
        self.warnings: list[Incident] = []
        self.recoveries = 0
        self._ledger = Ledger()
        self._context = context = HookContext(
            options=options,
            tracker=Tracker(self._ledger),
            history=History(traced=options.trace),
            symptoms=Symptoms(self._ledger.call_sites, self._warn),
            on_harm=self._on_harm,
            on_notice=self._on_notice,
            stop_if_uncaught=self._stop_if_uncaught,
            raise_if_stopped=self._raise_if_stopped,
        )
        self._operators = OperatorHooks(context)
        self._samplers = SamplerHooks(context, self._operators)
        self._buffers = Buffers()
        self._states = OptimiserStates(context, on_first_step=self._operators.training_begins)
        self._updates = UpdateHooks(context, self._operators, self._buffers, self._states, on_update=self._updated)
        self.workers = WorkerHooks(context)
        self._tracer = Tracer(context.tracker, context.shield_unless_busy) if options.trace else None
        self._recorder = Recorder(options.out, session, self._buffers, self._sound_state)

    @property
    def job(self) -> str:
        """The name of the distributed job that this process is a rank of, if it is one."""
        return self._recorder.job

    def install(self) -> None:
        if Watcher.active:
            raise UsageError("This process is already being watched.")
        Watcher.active = self
        context = self._context
        all_hooks = (
            self._operators,
            self._samplers,
            self._updates,
            ArrayHooks(context),
            EnvHooks(context, self._operators, self.workers),
            LoaderHooks(context, self.workers),
            SavingHooks(context, self._weights, self._buffers),
        )
        context.open()
        for hooks in all_hooks:
            context.shield(hooks.install)
        context.shield(self._buffers.install, context.patches)
        context.shield(self.workers.install, start=_watch_worker, run_worker=self._run_worker)
        context.patches.wrap(warnings, "_showwarnmsg", _wrap_showing)
        if self._session and torch.distributed.is_available():
            context.patches.wrap(torch.distributed, "init_process_group", self._wrap_joining)
        if self._tracer:
            self._tracer.__enter__()
            context.patches.on_import("torch._dynamo", self._run_eagerly)

    def _wrap_joining(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def init_process_group(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            self._context.shield(self._note_rank)
            return result

        return init_process_group

    def _note_rank(self) -> None:
        if self._session and ranks.has_others():
            self._recorder.job = ranks.job_name()
            self._session.note_rank(self.job)

    def _run_eagerly(self, dynamo: ModuleType) -> None:
        """Compiled code has no operators left to examine."""
        if hasattr(dynamo, "set_stance"):  # before torch 2.6, the tracer alone has this effect
            stance = dynamo.set_stance("force_eager")
            self._context.patches.on_undo(partial(stance.__exit__, None, None, None))

    def uninstall(self) -> None:
        self._context.close()
        if self._tracer:
            self._tracer.__exit__(None, None, None)
        self.workers.close()
        Watcher.active = None

    def _updated(self) -> None:
        self._operators.updated()
        if self._tracer:
            self._tracer.forget_graph()

    def _weights(self) -> list[Tensor]:
        return [*self._operators.weights.values(), *self._states.parameters()]

    def _on_harm(self, harm: Harm, trail: Trail | None, recover: Callable[[], str] | None = None) -> None:
        """Stop the program; or, if it asked for that and there is a way, call `recover` and return."""
        if self.stopped is None:
            evidence = self._evidence(harm, trail)
            if recover is None or not self.options.recover:
                self._record_stop(evidence)
            elif self.recoveries >= self.options.max_recoveries:
                self._record_stop(evidence, f"Stopped, after {self.recoveries} recoveries.")
            else:
                self.recoveries += 1
                self._recorder.recovery(evidence, done=recover())
                return
        self._raise_if_stopped()

    def _on_notice(
        self, harm: Harm, trail: Trail | None, action: str = "The weights are finite, so the run goes on."
    ) -> None:
        """Record what is no reason to stop. A repeat is only counted."""
        self._recorder.notice(self._evidence(harm, trail), action)

    def _stop_if_uncaught(self, error: BaseException, found: Found | None) -> None:
        """Leave the evidence on the error. It counts only if `conclude` gets to see it."""
        if found:
            setattr(error, _REFUSAL, _Refusal(self._evidence(*found)))

    def _raise_if_stopped(self) -> None:
        """Again and again, in case the program swallows it, or the harm was found in another thread."""
        if self.stopped:
            raise _stop_for(self.stopped)

    def conclude(self, error: BaseException | None) -> Incident | None:
        """The program has ended, by this error or without one. Returns the incident that it ended for, if any."""
        if error is not None:
            self.stops_for(error)
        elif self.stopped is None:
            try:
                self._context.shield(self._updates.judge_weights, self._weights())
                self._context.shield(self._updates.judge_buffers)
                self._context.shield(self._updates.report_frozen)
            except Stop:
                return self.stopped
        self._context.shield(self._recorder.flush)
        if self._recorder.told_of_recoveries:
            times = "once" if self.recoveries == 1 else f"{self.recoveries:,} times"
            self._context.say(f"recovered {times}. Evidence: {Path(self.options.out) / 'incidents'}")
        if self.stopped is None and (cause := self.workers.stopped_for()):
            return Incident(cause, "A worker process was stopped.")
        return self.stopped

    def stops_for(self, error: BaseException | None) -> bool:
        """Nothing has caught this error. It may be a sampler's or the clip's refusal, or come of one: then stop."""
        seen = set()
        while self.stopped is None and error is not None and id(error) not in seen:
            seen.add(id(error))
            if refusal := getattr(error, _REFUSAL, None):
                self._context.shield(self._record_stop, refusal.evidence)
            elif found := self._context.shield(self._samplers.refusal_behind, error, _last_user_line(error)):
                self._context.shield(self._record_stop, self._evidence(*found))
            error = error.__cause__ or error.__context__
        return self.stopped is not None

    def conclude_thread(self, error: BaseException | None) -> bool:
        """A thread has died of this error. Returns whether that was for an incident."""
        if self.stopped is None and (refusal := getattr(error, _REFUSAL, None)):
            self._context.shield(self._record_stop, refusal.evidence)
            return True
        return isinstance(error, Stop)

    def explain(self, error: BaseException) -> None:
        """The program has failed by itself, perhaps by its own test for NaN. Record a bad number from just before."""
        if isinstance(error, Exception) or (isinstance(error, SystemExit) and error.code not in (0, None)):
            self._context.shield(
                self._record_failure, self._recorder.notice, type(error).__name__, _last_user_line(error)
            )

    def explain_in_case_of_failure(self) -> None:
        """The program has exited, and only the process that started the session will learn with what status."""
        self._context.shield(self._record_failure, self._recorder.set_aside, "SystemExit", None)

    def _record_failure(self, record: Callable[[Evidence, str], None], ending: str, origin: Origin | None) -> None:
        self._context.tracker.queue.flush()
        trail = self._ledger.latest()
        if trail and not self._recorder.has_told_of(trail):
            harm = Harm("exit", f"soon afterwards, the program ended with {ending}", origin)
            record(self._evidence(harm, trail), "The program ended by itself, and keeps its own exit status.")

    def _run_worker(self, run: Callable[[], None]) -> None:
        try:
            run()
        except BaseException as error:
            if self.conclude(error) is None or self.stopped is None:
                self.explain(error)
                raise
            sys.exit(NumericalFault.exit_status)

    def _evidence(self, harm: Harm, trail: Trail | None) -> Evidence:
        history = copy(self._context.history)  # the program may go on, and change it
        return Evidence(harm=harm, trail=trail, history=history, update=self._ledger.update)

    def _sound_state(self) -> dict[str, Tensor]:
        return sound_state(weights=self._states.parameters(), optimizers=list(self._states.known))

    def _record_stop(self, evidence: Evidence, action: str = "Stopped.") -> None:
        shares_weights = any(weight.is_cpu and weight.is_shared() for weight in self._weights())
        action += self._states.restore_weights()  # a `finally` may save them
        self.stopped = self._recorder.stop(evidence, action, shares_weights)
        self.workers.tell_stopped(self.stopped.cause)
        if threading.current_thread() is not threading.main_thread():
            self._context.say("that was in a thread; the main thread stops at its next update.")

    def _warn(self, warning: Incident) -> None:
        if not any((known.cause, known.origin) == (warning.cause, warning.origin) for known in self.warnings):
            warning.when = f"after update {self._ledger.update:,}"
            mask(warning)
            self.warnings.append(warning)
            self._context.say(f"warning: {render(warning)}")


@dataclass
class _Refusal:
    evidence: Evidence

    def __reduce__(self) -> Any:
        return bool, ()  # the error may be sent to another process; its evidence stays here


def _wrap_showing(original: Callable[[Any], None]) -> Callable[[Any], None]:
    """torch attributes an operator's warning to the frame that called it, which is now a hook. Name the real caller."""

    def show(warning: Any) -> None:
        if frames.is_guards(warning.filename) and (caller := frames.calling_frame()):
            warning.filename, warning.lineno = caller.f_code.co_filename, caller.f_lineno
        original(warning)

    return show


def _stop_for(incident: Incident) -> BaseException:
    if "PoolWorker" in multiprocessing.current_process().name:  # a pool waits for ever for a worker that has exited
        return _StopTask(incident.cause)
    return Stop(incident.cause)


def _last_user_line(error: BaseException) -> Origin | None:
    lines = [Origin(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return next((line for line in reversed(lines) if frames.is_users(line.file)), None)


def _watch_worker(options: Options, folder: Path | None, first_process: int) -> None:
    """Under `surefoot watch` the worker is watched already, like any other descendant."""
    watcher = Watcher.active or Watcher(options)
    watcher.workers.folder = folder
    watcher.workers.first_process = first_process
    if Watcher.active is None:
        watcher.install()
