"""The loop: collect, check, learn, verify, record. And how a run starts and ends around it."""

import contextlib
import signal
import time
from collections.abc import Callable
from typing import Any

import torch

from surefoot.config.schema import Config
from surefoot.errors import EnvError, Interrupted, NumericalFault, StorageError, import_extra
from surefoot.guard.incidents import IncidentLog
from surefoot.runs.checkpoints import Checkpoint
from surefoot.runs.display import Display
from surefoot.runs.folder import RunFolder
from surefoot.training import sources
from surefoot.training.devices import borrowed_torch, set_random_state
from surefoot.training.faults import Reporter
from surefoot.training.on_policy import OnPolicy
from surefoot.training.progress import Progress
from surefoot.training.recorder import Audience, Recorder, episode_metrics
from surefoot.training.scale.leader import Leader
from surefoot.training.scale.ranks import RankLost
from surefoot.training.selfplay.fleet import Fleet
from surefoot.training.selfplay.settings import refuse_game_settings
from surefoot.training.selfplay.trainer import AlphaZero
from surefoot.training.signals import stop_requests
from surefoot.training.trainer import Played, Trainer


def _trainer_for(config: Config) -> Callable[..., Trainer[Any]]:
    if sources.is_game(config):
        return Fleet if config.workers > 1 or config.ray.address else AlphaZero
    return Leader if config.workers > 1 else OnPolicy


class Training:
    """A run, in the process that writes its folder. Building it checks everything and writes nothing."""

    def __init__(
        self,
        config: Config,
        folder: RunFolder,
        resumed: Checkpoint | None,
        audience: Audience,
        stack: contextlib.ExitStack,
    ) -> None:
        self.config, self.folder, self.resumed, self._callback = config, folder, resumed, audience.callback
        self._called_off = False
        self.state = resumed.state() if resumed else {}
        self.progress = Progress(**self.state.get("progress", {}))
        self.display = Display(f"surefoot  {config.source}", audience.quiet)
        self.reporter = Reporter(config.guard, self.progress, self.display.warn)
        sources.require_device(config.device)
        if config.wandb:
            import_extra("wandb", "wandb")
        stack.enter_context(borrowed_torch(torch.device(config.device), config.seed, config.threads))
        self.trainer: Trainer[Any] = _trainer_for(config)(config, self.reporter, resumed, stack)
        if not sources.is_game(config):  # Only now is it known that the source makes no Game.
            refuse_game_settings(config)

    def loop(self, recorder: Recorder, stop: list[int]) -> None:
        config, trainer, progress, timed = self.config, self.trainer, self.progress, self.progress.timed
        warm, last = False, time.perf_counter()
        while not stop and not self._called_off and not progress.is_done(config):
            before = progress.steps
            with timed("policy"):
                experience = trainer.collect()
            if experience is None:
                continue
            progress.reassign(experience.env_seconds, "policy", "env")
            with timed("learn"):
                row = trainer.learn(experience, before)
            progress.finished = trainer.is_finished
            lap, last = time.perf_counter() - last, time.perf_counter()
            self._count(experience, lap, warm)
            warm, evaluation, every = True, None, config.eval.every_steps
            if trainer.evaluate and every and (progress.steps // every > before // every or progress.is_done(config)):
                with timed("eval"):
                    evaluation = trainer.evaluate()
            with timed("record"):
                row = recorder.record(episode_metrics(experience.episodes, trainer.main_group) | row, evaluation)
            self._call_back(row, recorder)

    def _call_back(self, row: dict[str, Any], recorder: Recorder) -> None:
        try:
            self._called_off = bool(self._callback and self._callback(row))
        except Exception:
            recorder.save()
            raise

    def _count(self, experience: Played, seconds: float, warm: bool) -> None:
        progress, episodes = self.progress, experience.episodes
        progress.updates += 1
        progress.steps += experience.steps
        progress.agent_steps += experience.agent_steps
        progress.seconds += seconds
        progress.warm_steps += experience.steps * warm
        progress.warm_seconds += seconds * warm
        progress.episodes += len(episodes)
        progress.cut_episodes += int(episodes.cut.sum())
        progress.add_returns(episodes.returns[self.trainer.main_group].tolist())

    def run(self) -> dict[str, Any]:
        """Train until the run is done, and give its summary. The caller holds the folder's lock."""
        notes = self.trainer.prepare()
        with stop_requests() as stop:
            try:
                recorder = self._open(notes)
                with contextlib.closing(recorder):
                    summary = self._train(recorder, stop)
            except OSError as error:
                if error.errno is None or isinstance(error, BrokenPipeError):
                    raise
                raise StorageError(
                    f"Writing to {self.folder.path} failed: {error.strerror}. Earlier checkpoints are intact. "
                    f"When that is mended, run: surefoot resume {self.folder.path}"
                ) from error
        self.display.say(recorder.closing_words())
        if summary["status"] == "interrupted":
            name = signal.Signals(stop[0]).name
            raise Interrupted(f"Stopped by {name}. To go on, run: surefoot resume {self.folder.path}", stop[0])
        return summary

    def _open(self, notes: list[str]) -> Recorder:
        if self.resumed is None:
            self.folder.clear()
        else:
            self.folder.checkpoints.set_aside_after(self.resumed.step)
        self.reporter.log = IncidentLog(self.folder.path)
        for line in notes:
            self.display.warn(line)
        parts = (self.trainer, self.progress, self.reporter, self.display, self.resumed)
        return Recorder(self.config, self.folder, *parts)

    def _begin(self) -> None:
        if self.resumed is None:
            self.trainer.start()
            return
        exact = self.trainer.load(self.state["trainer"], sources.plays_as_stored(self.config, self.state))
        set_random_state(torch.device(self.config.device), self.state["random"])
        restart = " Episodes under way restart, with new seeds and empty memory; all else goes on."
        self.display.say(f"Resuming from step {self.resumed.step:,}.{'' if exact else restart}")
        self.state = {}

    def _train(self, recorder: Recorder, stop: list[int]) -> dict[str, Any]:
        try:
            self._begin()
            self.folder.write_config(self.config)
            recorder.save()
            recorder.write_summary("running")
            self.loop(recorder, stop)
            recorder.save()
        except BaseException as error:
            statuses = {NumericalFault: "fault", KeyboardInterrupt: "interrupted"}
            with contextlib.suppress(OSError):  # A full disk must not hide the first error.
                if isinstance(error, EnvError) and self.progress.updates and self.trainer.can_save_after_env_error():
                    recorder.save()
                recorder.write_summary(statuses.get(type(error), "failed"), str(error))
            if isinstance(error, EnvError | RankLost) and self.folder.can_resume():
                error.args = (f"{error}\nThe last checkpoint is sound. To go on: surefoot resume {self.folder.path}",)
            raise
        unfinished = "stopped" if self._called_off else "interrupted"
        return recorder.write_summary("done" if self.progress.is_done(self.config) else unfinished)
