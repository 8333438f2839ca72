"""Where jobs run: in child processes of this one, or of Ray's workers. Either way they save and end with the sweep."""

import json
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from surefoot.errors import UsageError
from surefoot.runs.folder import JOB_LOG
from surefoot.runtime import cluster, processes

POLL_SECONDS, SAVE_SECONDS = 0.1, 60.0


class Order(NamedTuple):
    source: str
    settings: dict[str, Any]
    run: str
    share: float
    """Of the run's limit, at which it pauses to be scored."""
    trust: bool
    directory: str
    """That the sweep was started in."""


class _Child:
    def __init__(self, order: Order) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="surefoot-")
        self._answer, self._log = Path(self._scratch.name, "answer.json"), Path(order.run, JOB_LOG)
        self._log.parent.mkdir(exist_ok=True)
        if self._log.is_symlink():
            raise UsageError(f"{self._log} is a link, and the job would write to what it leads to. Remove it.")
        with self._log.open("ab") as log:
            options = {"stdout": log, "stderr": subprocess.STDOUT, "cwd": order.directory}
            self.process = processes.start(f"{__package__}.job", json.dumps(order[:-1]), self._answer, **options)

    def answer(self) -> dict[str, Any] | None:
        if (code := self.process.poll()) is None:
            return None
        processes.stop([self.process], 0)
        with self._scratch:
            if self._answer.exists():
                return json.loads(self._answer.read_bytes())
        return {"error": f"Its process {processes.fate(code)}. See {self._log}"}


class Here:
    def start(self, order: Order) -> _Child:
        return _Child(order)

    def answer(self, job: _Child) -> dict[str, Any] | None:
        """The fields of the job's `Outcome`, once it has ended."""
        return job.answer()

    def stop(self, jobs: Iterable[_Child]) -> None:
        processes.stop((job.process for job in jobs), SAVE_SECONDS)


def _task(order: Order) -> dict[str, Any]:
    cluster.come_home()
    # A script's background jobs ignore SIGINT, and so do their children. Ray could then not cancel this task.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    child = _Child(order)
    try:
        while (answer := child.answer()) is None:
            time.sleep(POLL_SECONDS)
        return answer
    finally:  # Ray cancels a task by raising KeyboardInterrupt in it.
        processes.stop([child.process], SAVE_SECONDS)


class OnRay:
    """If a node is lost, Ray starts the job again on another, and there it resumes."""

    def __init__(self, ray: ModuleType, cpus: int, gpus: float) -> None:
        self._ray, self._task = ray, ray.remote(num_cpus=cpus, num_gpus=gpus)(_task)

    def start(self, order: Order) -> Any:
        return self._task.remote(order)

    def answer(self, job: Any) -> dict[str, Any] | None:
        if not self._ray.wait([job], timeout=0)[0]:
            return None
        try:
            return self._ray.get(job)
        except self._ray.exceptions.RayError as error:
            return {"error": f"Ray could not run it: {error}"}

    def stop(self, jobs: Iterable[Any]) -> None:
        for job in (jobs := list(jobs)):
            self._ray.cancel(job)
        if jobs:
            self._ray.wait(jobs, num_returns=len(jobs), timeout=SAVE_SECONDS)
