"""The loop: collect, check, learn, verify, record. And how a run starts and ends around it."""

import contextlib
import shlex
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

import torch

from surefoot.algorithms.schedules import Position
from surefoot.config.schema import Config
from surefoot.errors import EnvError, Interrupted, NumericalFault, StorageError, import_extra
from surefoot.rollouts.rows import episode_metrics
from surefoot.runs.checkpoints import Checkpoint
from surefoot.runs.display import Display
from surefoot.runs.folder import RunFolder
from surefoot.runtime.devices import borrowed_torch, require_device, set_random_state
from surefoot.runtime.faults import Reporter
from surefoot.runtime.ranks import RankLost
from surefoot.runtime.seeds import borrowed_generators, derive_seed, set_generators_state
from surefoot.sources.settings import env_record, plays_as_stored
from surefoot.training.callbacks import Callback, Hook, LiveRun
from surefoot.training.progress import Progress
from surefoot.training.recorder import Recorder
from surefoot.training.trainer import Played, Trainer
from surefoot.training.watchdog import Abandoned, Watchdog

_STATUSES = {NumericalFault: "fault", KeyboardInterrupt: "interrupted", Abandoned: "interrupted"}


class Training:
    """A run, in the process that writes its folder. Building it checks everything and writes nothing."""

    def __init__(
        self,
        config: Config,
        folder: RunFolder,
        resumed: Checkpoint | None,
        make_trainer: Callable[[Reporter], Trainer[Any]],
        stack: contextlib.ExitStack,
        *,
        quiet: bool,
        callback: Callback | None,
    ) -> None:
        self.config, self.folder, self.resumed = config, folder, resumed
        self._hook = None if callback is None else Hook(callback, config)
        self._called_off = False
        self._error_of_callback: OSError | None = None
        """It says nothing about the run's folder."""
        self.state = resumed.state() if resumed else {}
        self.progress = Progress(**self.state.get("progress", {}))
        self.display = Display(f"surefoot  {config.source}", quiet)
        self.reporter = Reporter(config.guard, lambda: (self.progress.steps, self.progress.updates), self.display.warn)
        require_device(config.device)
        if config.wandb:
            import_extra("wandb", "wandb")
        self._recorder: Recorder | None = None
        self._in_round = self._has_ended = False
        self._ending = threading.Lock()
        self._watchdog = Watchdog(
            config.guard.stall_seconds, self._tell_of_stall, lambda: self._end_early(Abandoned()), self._tell_of_exit
        )
        self._watch = stack.enter_context(contextlib.ExitStack())  # It must outlast the env's `close`.
        stack.enter_context(borrowed_torch(torch.device(config.device), config.seed, config.threads))
        stack.enter_context(borrowed_generators(derive_seed(config.seed, "generators", self.progress.steps)))
        self.trainer: Trainer[Any] = make_trainer(self.reporter)

    def loop(self, recorder: Recorder) -> None:
        config, trainer, progress, timed = self.config, self.trainer, self.progress, self.progress.timed
        warm, last = False, time.perf_counter()
        while not self._watchdog.signal and not self._called_off and not progress.is_done(config):
            before, self._in_round = progress.steps, True
            with timed("policy"), self._watchdog.collecting():
                experience = trainer.collect()
            if experience is None:
                self._in_round = False
                continue
            progress.reassign(experience.env_seconds, "policy", "env")
            horizon = progress.horizon(config, experience.steps, time.perf_counter() - last)
            with timed("learn"):
                row = trainer.learn(experience, Position(before, horizon))
            lap, last = time.perf_counter() - last, time.perf_counter()
            self._count(experience, lap, warm)
            warm, self._in_round = True, False
            evaluation = self._evaluate_if_due(before)
            self._record(recorder, episode_metrics(experience.episodes, trainer.main_group) | row, evaluation)

    def _record(self, recorder: Recorder, metrics: dict[str, Any], evaluation: dict[str, Any] | None) -> None:
        """The callback may add to the row, and the curriculum may wait for that. If it raises, the row is kept."""
        trainer: Any = self.trainer
        row = recorder.row(metrics, evaluation)
        try:
            self._called_off = bool(self._hook and self._hook(row, LiveRun(trainer, self.config, self.folder.path)))
        except OSError as error:
            self._error_of_callback = error
            raise
        finally:
            with self.progress.timed("record"):
                if self.config.curriculum:
                    trainer.curriculum.hear(row)
                recorder.record(row, saves=evaluation is not None)

    def _evaluate_if_due(self, before: int) -> dict[str, Any] | None:
        every, progress, evaluate = self.config.eval.every_steps, self.progress, self.trainer.evaluate
        if not (evaluate and every and (progress.steps // every > before // every or progress.is_done(self.config))):
            return None
        with progress.timed("eval"):
            return evaluate()

    def _count(self, experience: Played, seconds: float, warm: bool) -> None:
        progress, episodes = self.progress, experience.episodes
        returns = episodes.returns[self.trainer.main_group]
        progress.updates += 1
        progress.steps += experience.steps
        progress.agent_steps += experience.agent_steps
        progress.seconds += seconds
        progress.warm_steps += experience.steps * warm
        progress.warm_seconds += seconds * warm
        progress.episodes += len(episodes)
        progress.cut_episodes += int(episodes.cut.sum())
        progress.outlying_episodes += int(episodes.outlying.sum())
        progress.finished = self.trainer.is_finished
        progress.add_returns(returns.tolist())
        progress.enter(*self.trainer.lessons)

    def run(self) -> dict[str, Any]:
        """Train until the run is done, and give its summary. The caller holds the folder's lock."""
        notes = self.trainer.prepare()
        self._watch.enter_context(self._watchdog.running())
        try:
            recorder = self._recorder = self._open(notes)
            with contextlib.closing(recorder):
                summary = self._train(recorder)
        except Abandoned:
            summary = {"status": "interrupted"}
        except OSError as error:
            if error.errno is None or isinstance(error, BrokenPipeError) or error is self._error_of_callback:
                raise
            raise StorageError(f"Writing to {self.folder.path} failed: {error.strerror}. {self._way_on()}") from error
        else:
            self.display.say(recorder.closing_words())
        if summary["status"] == "interrupted":
            raise self._interruption()
        return summary

    def _interruption(self) -> Interrupted:
        number = self._watchdog.signal or signal.SIGINT
        return Interrupted(f"Stopped by {signal.Signals(number).name}. {self._way_on()}", number)

    def _open(self, notes: list[str]) -> Recorder:
        if self.resumed is None:
            self.folder.clear()
        else:
            self.folder.checkpoints.set_aside_after(self.resumed.step)
        self.reporter.log = self.folder.incident_log(self.config)
        for line in notes:
            self.display.warn(line)
        parts = (self.trainer, self.progress, self.reporter, self.display, self.resumed)
        return Recorder(self.config, self.folder, *parts)

    def _begin(self) -> None:
        if self.resumed is None:
            self.trainer.start()
        else:
            self._resume(self.resumed.step)
        self.progress.enter(*self.trainer.lessons)

    def _resume(self, step: int) -> None:
        exact = self.trainer.load(self.state["trainer"], plays_as_stored(self.config, self.state))
        self.progress.finished = self.trainer.is_finished  # A policy's max_steps may have been raised.
        set_random_state(torch.device(self.config.device), self.state["random"])
        if exact and "generators" in self.state:
            set_generators_state(self.state["generators"])
        has_other_options = self.state["env"]["env"] != env_record(self.config)["env"]
        if has_other_options or self.trainer.scores_differently(self.state["trainer"]):
            self.trainer.forget_scores()
            self.progress.forget_scores()
        restart = " Episodes under way restart, with new seeds and empty memory; all else goes on."
        self.display.say(f"Resuming from step {step:,}.{'' if exact else restart}")
        self.state = {}

    def _train(self, recorder: Recorder) -> dict[str, Any]:
        try:
            self._begin()
            self.folder.write_config(self.config)
            recorder.save()
            recorder.write_summary("running")
            self.loop(recorder)
            recorder.save()
        except BaseException as error:
            self._end_early(error)
            if isinstance(error, EnvError | NumericalFault | RankLost):
                error.args = (f"{error}\n{self._way_on()}",)
            raise
        unfinished = "stopped" if self._called_off else "interrupted"
        with self._ending:
            self._has_ended = True
            return recorder.write_summary("done" if self.progress.is_done(self.config) else unfinished)

    def _end_early(self, error: BaseException) -> None:
        """Save what is sound, which a learner always is. A failure to do so must not hide the first error."""
        with self._ending:
            if self._has_ended or self._recorder is None:
                return
            self._has_ended = True
            if self._recorder.saved_step is not None:
                with contextlib.suppress(Exception):
                    self._recorder.save(
                        with_episodes=not self._in_round and not isinstance(error, RankLost | Abandoned)
                    )
            with contextlib.suppress(OSError):
                self._recorder.write_summary(_STATUSES.get(type(error), "failed"), str(error) or None)

    def _way_on(self) -> str:
        """What is on disk, and how to go on from there."""
        step = self._recorder and self._recorder.saved_step
        if step is None or not self.folder.can_resume():
            return "No checkpoint has been written."
        return (
            f"The checkpoint of step {step:,} is sound. To go on: surefoot resume {shlex.quote(str(self.folder.path))}"
        )

    def _tell_of_stall(self, message: str) -> None:
        self.reporter.warn("env-stall", message)

    def _tell_of_exit(self) -> None:
        self.display.warn(str(self._interruption()))
