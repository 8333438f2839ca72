"""How the kernels of this package are compiled, cached and shared out over threads."""

import functools
import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numba

from surefoot.envs.kernels import launcher

MIN_WORK_PER_THREAD = 8_000_000
"""In multiply-adds. Below this, waking a thread costs more than it saves."""
_SOURCES = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))).hexdigest()[:16]

inlined = launcher.inline
kernel = numba.njit(_nrt=False, error_model="numpy", no_cfunc_wrapper=True, no_cpython_wrapper=True)
"""For a function that only other kernels call, and that is too long to repeat in each."""


@inlined
def lesser(a: int, b: int) -> int:
    """`min`, which Numba takes a while to compile."""
    return a if a < b else b


def entry(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that Python calls. No kernel names the operators of `lanes`, so each is named after all the files."""
    function.__qualname__ += f"_{_SOURCES}"
    return launcher.kernel(function)


_pool = functools.cache(ThreadPoolExecutor)


def share_out(work: Callable[[int, int, int], Any], rows: int, cost: int, threads: int) -> list[Any]:
    """The results of `work(thread, start, stop)` over parts of `rows` that take `cost` multiply-adds each."""
    used = max(1, min(threads, rows * cost // MIN_WORK_PER_THREAD))
    others = [_pool(threads - 1).submit(work, i, rows * i // used, rows * (i + 1) // used) for i in range(1, used)]
    return [work(0, 0, rows // used), *(other.result() for other in others)]
