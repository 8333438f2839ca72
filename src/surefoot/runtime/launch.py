"""Brings the ranks together: those that `workers` starts on this machine, or those that torchrun has started."""

import contextlib
import ipaddress
import itertools
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import psutil
import torch.distributed as dist

from surefoot.errors import UsageError
from surefoot.runtime import processes
from surefoot.runtime.links import SocketLink, TorchLink
from surefoot.runtime.ranks import RankLost, Ranks

JOB, STARTED = "job", "started"
"""Keys in the ranks' store."""
EXIT_SECONDS = 5.0
JOIN_TIMEOUT = timedelta(minutes=30)
_runs = itertools.count()


def outside_launcher() -> tuple[int, int] | None:
    """This process's rank and the number of ranks, if torchrun or a launcher like it has set them."""
    if not {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
        return None
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return (rank, size) if size > 1 else None


def ranks_here(workers: int) -> int:
    """How many of a run's ranks share this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if outside_launcher() else workers


def outside_ranks() -> Ranks:
    try:
        store, rank, size = next(dist.rendezvous("env://", timeout=JOIN_TIMEOUT))
    except RuntimeError as error:
        raise RankLost(f"The ranks could not meet at MASTER_ADDR and MASTER_PORT: {error}") from error
    # torchrun's store outlives a restart, and a script may train more than once.
    name = f"surefoot/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(_runs)}"
    return Ranks(rank, size, dist.PrefixStore(name, store))


def file_ranks(path: Path, rank: int, size: int) -> Ranks:
    """Ranks on one machine meet through a file, so that no port is open to others."""
    store = dist.FileStore(str(path), -1)
    store.set_timeout(JOIN_TIMEOUT)
    return Ranks(rank, size, store, is_local=True)


@contextlib.contextmanager
def connected(ranks: Ranks, device: str, timeout_seconds: float) -> Iterator[None]:
    timeout = timedelta(seconds=timeout_seconds)
    with contextlib.ExitStack() as stack:
        # torch's process group is there in any case, since a user's loss or env may ask it for the rank.
        ranks.link = TorchLink(ranks.rank, ranks.size, ranks.store, device, timeout)
        stack.callback(ranks.link.close)
        try:
            if ranks.is_local and device == "cpu":
                with ranks.together():
                    ranks.link = SocketLink(ranks.rank, ranks.size, ranks.store, timeout)
                stack.callback(ranks.link.close)
            yield
        except BaseException as error:
            ranks.leave(error)
            raise


def on_loopback() -> contextlib.AbstractContextManager[None]:
    """Ranks that connect meanwhile listen to this machine alone."""
    for name, addresses in psutil.net_if_addrs().items():
        if any(each.family == socket.AF_INET and ipaddress.ip_address(each.address).is_loopback for each in addresses):
            return processes.variables({"GLOO_SOCKET_IFNAME": name, "NCCL_SOCKET_IFNAME": name})
    raise UsageError("workers needs a loopback interface, and this machine has none that is up.")


def _deaths(followers: dict[int, subprocess.Popen[bytes]]) -> str:
    """Who has ended, and how, as sentences."""
    codes = {rank: process.poll() for rank, process in followers.items()}
    return " ".join(f"Rank {rank} {processes.fate(code)}." for rank, code in codes.items() if code)


@contextlib.contextmanager
def local_ranks(size: int, follower: str, job: bytes) -> Iterator[Ranks]:
    """Rank 0, once the others, which run the module `follower`, have read the `job`. They end with this block."""
    with tempfile.TemporaryDirectory(prefix="surefoot-") as folder, on_loopback():
        ranks = file_ranks(Path(folder, "store"), 0, size)
        ranks.store.set(JOB, job)
        followers: dict[int, subprocess.Popen[bytes]] = {}
        try:
            for rank in range(1, size):
                followers[rank] = processes.start(follower, Path(folder, "store"), rank, size)
            while not ranks.store.check([f"{STARTED}/{rank}" for rank in followers]):
                if _deaths(followers):
                    raise RankLost("It had not joined the run yet.")
                time.sleep(0.02)
            yield ranks
        except RankLost as lost:
            time.sleep(0.1)  # A process's connections close just before its exit status can be read.
            lost.args = (f"{_deaths(followers)} {lost}".strip(),)
            raise
        finally:
            processes.stop(followers.values(), EXIT_SECONDS)
