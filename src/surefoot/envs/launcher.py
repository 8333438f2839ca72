"""Compiles a simulator's rules with Numba, for CPU threads or for CUDA.

A rule is a plain function without decorators. It may call `math`, `min` and `max` of two numbers, and other plain
functions by their global names, and may not allocate.

`s` is a NamedTuple of arrays and `o` a NamedTuple of numbers. A phase is a rule over one env, `(s, o, e)`, or over
one agent, `(s, o, e, a)`. A per-agent phase writes only its own row, and reads nothing that the same phase writes in
another, because on a GPU all agents run at once.
"""

import contextlib
import functools
import hashlib
import inspect
import types
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numba
import numpy as np

from surefoot.envs.batch import Array

Rule = Callable[..., Any]
MIN_ROWS_PER_THREAD = 1024
"""Below this many agents, waking a thread costs more than it saves."""

# The templates below call these names, which `rebind` fills in.
rule: Rule
rest: Rule


def is_per_agent(phase: Rule) -> bool:
    return phase.__code__.co_argcount == 4


def _callees(function: Rule) -> dict[str, Rule]:
    found = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    return {name: value for name, value in found.items() if isinstance(value, types.FunctionType)}


def _reachable(function: Rule) -> Iterator[Rule]:
    yield function
    for callee in _callees(function).values():
        yield from _reachable(callee)


def rebind(function: Rule, suffix: str = "", /, **names: Any) -> Rule:
    """A copy of `function` in which some global names mean something else."""
    copy = types.FunctionType(function.__code__, {**function.__globals__, **names}, function.__name__)
    copy.__qualname__ = function.__qualname__ + suffix
    return copy


@functools.cache
def compile_rule(function: Rule, jit: Callable[[Rule], Rule]) -> Rule:
    """`function` and all that it calls, passed through one target's `jit`. The originals stay plain Python."""
    callees = {name: compile_rule(callee, jit) for name, callee in _callees(function).items()}
    return jit(rebind(function, _fingerprint((function,)), **callees))


def _fingerprint(phases: tuple[Rule, ...]) -> str:
    """Numba's disk cache watches only the entry's own file, so the entry is named after all the sources."""
    files = {inspect.getfile(function) for phase in phases for function in _reachable(phase)} | {__file__}
    names = [f"{phase.__module__}.{phase.__name__}".encode() for phase in phases]
    return "_" + hashlib.sha256(b"".join(names + [Path(file).read_bytes() for file in sorted(files)])).hexdigest()[:16]


def _env_then_rest(s: Any, o: Any, e: int, first: int, last: int) -> None:
    rule(s, o, e)  # noqa: F821
    rest(s, o, e, first, last)  # noqa: F821


def _agents_then_rest(s: Any, o: Any, e: int, first: int, last: int) -> None:
    for a in range(first, last):
        rule(s, o, e, a)  # noqa: F821
    rest(s, o, e, first, last)  # noqa: F821


def _nothing(s: Any, o: Any, e: int, first: int, last: int) -> None:
    pass


def _each_env(s: Any, o: Any, mask: Array, start: int, stop: int, first: int, last: int) -> None:
    for e in range(start, stop):
        if mask[e]:
            rest(s, o, e, first, last)  # noqa: F821


# Without Numba's runtime, passing `s` along counts no references. NumPy's error model makes 1/0 an inf for the guard
# to find, as on a GPU, not an exception.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
inline = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)
"""For a function that only kernels call. The disk cache misses an edit unless it is in the kernel's own file."""


def kernel(function: Rule, *, allocates: bool = False) -> Rule:
    """Compile a function that Python calls, for the CPU."""
    entry = numba.njit(function, nogil=True, **_OPTIONS | {"_nrt": allocates})
    with contextlib.suppress(RuntimeError):  # No folder can be written: compile on each start.
        entry.enable_caching()
    return entry


@functools.cache
def _cpu_entry(phases: tuple[Rule, ...]) -> Rule:
    suffix = _fingerprint(phases)
    chain = inline(rebind(_nothing, suffix))
    for index, phase in enumerate(reversed(phases)):
        template = _agents_then_rest if is_per_agent(phase) else _env_then_rest
        chain = inline(rebind(template, f"{suffix}_{index}", rule=compile_rule(phase, inline), rest=chain))
    return kernel(rebind(_each_env, suffix, rest=chain))


class CpuLauncher:
    """Runs all the phases on one env while it is in the cache, with the envs shared out over threads."""

    def __init__(self, arrays: Any, threads: int, row_cost: int = 1) -> None:
        self.arrays = arrays
        self.threads = threads
        self.row_cost = row_cost
        self.pool = ThreadPoolExecutor(max(1, threads - 1))

    def run(self, phases: tuple[Rule, ...], options: Any, mask: Array, agents: range) -> None:
        """Run `phases` in order on the envs where `mask` [N] is true, the per-agent ones on `agents`."""
        entry, envs = _cpu_entry(phases), len(mask)
        rows = int(np.count_nonzero(mask)) * len(agents) * self.row_cost
        threads = max(1, min(self.threads, envs, rows // MIN_ROWS_PER_THREAD))
        shares = [
            (self.arrays, options, mask, envs * i // threads, envs * (i + 1) // threads, agents.start, agents.stop)
            for i in range(threads)
        ]
        others = [self.pool.submit(entry, *share) for share in shares[1:]]
        entry(*shares[0])
        for other in others:
            other.result()

    def close(self) -> None:
        self.pool.shutdown()
