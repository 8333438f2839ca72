"""Any rank but the first: it builds its own envs and a copy of the learner, and makes the calls that it is sent."""

import contextlib
import logging
import os
import signal
import sys
import time
from pathlib import Path

import cloudpickle
import torch

from surefoot.config import references
from surefoot.errors import SurefootError
from surefoot.guard.incidents import Incident
from surefoot.methods.on_policy.ranks.leader import THE_END, Job, Part, device_of
from surefoot.methods.on_policy.trainer import OnPolicy
from surefoot.runtime import launch, processes
from surefoot.runtime.devices import borrowed_torch, keep_freed_memory, require_device
from surefoot.runtime.faults import Reporter
from surefoot.runtime.ranks import Ranks
from surefoot.runtime.seeds import derive_seed
from surefoot.training.watchdog import SIGNALS


class _Unheard(Reporter):
    """It stops when rank 0's does, and leaves the telling to that."""

    def _record(self, incident: Incident, key: str, steps_on: int) -> None:
        return None

    def warn(self, warning: str, message: str) -> None:
        return None


def follow(ranks: Ranks, local_rank: int) -> None:
    job: Job = cloudpickle.loads(ranks.store.get(launch.JOB))
    ranks.store.set(f"{launch.STARTED}/{ranks.rank}", "yes")
    references.handed_over.update(job.handed_over)
    config = job.config.model_copy(update={"device": device_of(job.config, local_rank)})
    with contextlib.ExitStack() as stack:
        for number in SIGNALS:  # A scheduler signals every rank, and rank 0 needs the others to save.
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: None))
        log = logging.getLogger("surefoot")
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.ERROR)
        stack.enter_context(launch.connected(ranks, config.device, config.ranks.timeout_seconds))
        require_device(config.device)
        resumed = ranks.from_first(None)
        seed = derive_seed(config.seed, "rank", ranks.rank, resumed and resumed.step)
        stack.enter_context(borrowed_torch(torch.device(config.device), seed, config.threads))
        trainer = OnPolicy(config, _Unheard(config.guard, lambda: (0, 0), print), resumed, stack, ranks=ranks)
        part, resumed = Part(trainer, ranks, config.device), None
        while (order := ranks.from_first((THE_END, ())))[0] != THE_END:
            getattr(part, order[0])(*order[1])


def _leave_soon() -> None:
    time.sleep(launch.EXIT_SECONDS)  # The main thread normally ends first, and closes its envs.
    os._exit(0)


def main(store: str, rank: str, size: str) -> None:
    processes.when_orphaned(_leave_soon)
    keep_freed_memory()
    ranks = launch.file_ranks(Path(store), int(rank), int(size))
    with contextlib.suppress(SurefootError):  # Rank 0 shows it.
        follow(ranks, ranks.rank)


if __name__ == "__main__":
    main(*sys.argv[1:])
