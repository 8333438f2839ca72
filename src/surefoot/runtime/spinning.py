"""Keeps torch's idle threads from spinning on cores that another process needs.

GNU OpenMP's threads spin 300,000 times before they sleep. Beside one busy process they then mostly wait for each other,
and training is several times slower. GOMP_SPINCOUNT is read only when torch is imported, but by its manual the runtime
spins just 100 times while it has more threads than there are CPUs. So a run keeps a spare team of threads, asleep.
"""

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Iterator

import torch

CHOICES = ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY")
"""The variables by which the command, or a user, has already said how long to spin."""


@contextlib.contextmanager
def short_spins(threads: int) -> Iterator[None]:
    """For work on so many `threads`. Nothing is left of it afterwards."""
    uses_openmp = sys.platform == "linux" and torch.backends.openmp.is_available()
    if threads == 1 or not uses_openmp or any(name in os.environ for name in CHOICES):
        yield
        return
    openmp = ctypes.CDLL(torch._C.__file__)  # Its symbols include those of the runtime that torch is linked to.
    start_team, cpus = openmp.GOMP_parallel, openmp.omp_get_num_procs()
    started, finished = threading.Event(), threading.Event()

    def keep_team() -> None:
        """A team lasts as long as the thread that started it. Each member only asks for its own number."""
        start_team(openmp.omp_get_thread_num, None, cpus, 0)
        started.set()
        finished.wait()

    keeper = threading.Thread(target=keep_team, name="surefoot-spare-team", daemon=True)
    keeper.start()
    try:
        started.wait()
        yield
    finally:
        finished.set()
        keeper.join()
