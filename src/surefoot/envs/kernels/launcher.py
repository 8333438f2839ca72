"""Compiles a simulator's rules with Numba, for CPU threads or for CUDA.

A rule is a plain function without decorators. It may call `math`, `min` and `max` of two numbers, and other plain
functions by their global names, and may not allocate.

`s` is a NamedTuple of arrays and `o` a NamedTuple of numbers. A phase is a rule over one env, `(s, o, e)`, or over
one agent, `(s, o, e, a)`. A per-agent phase writes only its own row, and reads nothing that the same phase writes in
another, because on a GPU all agents run at once.
"""

import contextlib
import functools
import threading
import types
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np

from surefoot.envs.batch import Array
from surefoot.envs.kernels.fingerprints import fingerprint, names_in

Rule = Callable[..., Any]
MIN_ROWS_PER_THREAD = 1024
"""Below this many agents, waking a thread costs more than it saves."""

# The templates below call these names, which `rebind` fills in.
rule: Rule
rest: Rule


def is_per_agent(phase: Rule) -> bool:
    return phase.__code__.co_argcount == 4


def _callees(function: Rule) -> dict[str, Rule]:
    found = {name: function.__globals__.get(name) for name in names_in(function.__code__)}
    return {name: value for name, value in found.items() if isinstance(value, types.FunctionType)}


def rebind(function: Rule, suffix: str = "", /, **names: Any) -> Rule:
    """A copy of `function` in which some global names mean something else."""
    scope = {**function.__globals__, **names}
    copy = types.FunctionType(function.__code__, scope, function.__name__, function.__defaults__, function.__closure__)
    copy.__qualname__ = function.__qualname__ + suffix
    return copy


@functools.cache
def compile_rule(function: Rule, jit: Callable[[Rule], Rule]) -> Rule:
    """`function` and all that it calls, passed through one target's `jit`. The originals stay plain Python."""
    callees = {name: compile_rule(callee, jit) for name, callee in _callees(function).items()}
    return jit(rebind(function, f"_{fingerprint(function)}", **callees))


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
"""For a function that only kernels call."""


def kernel(function: Rule, *, allocates: bool = False) -> Rule:
    """Compile a function that Python calls, for the CPU."""
    entry = numba.njit(function, nogil=True, **_OPTIONS | {"_nrt": allocates})
    compile_for, name, lock = entry.compile, function.__qualname__, threading.Lock()

    def compile_under_its_fingerprint(signature: Any) -> Any:
        """Not sooner: when a function is decorated, those further down its file do not exist yet."""
        with lock:
            function.__qualname__ = f"{name}_{fingerprint(function)}"
            with contextlib.suppress(RuntimeError):  # No folder can be written: compile on each start.
                entry.enable_caching()
        return compile_for(signature)

    entry.compile = compile_under_its_fingerprint
    return entry


@functools.cache
def _cpu_entry(phases: tuple[Rule, ...]) -> Rule:
    suffix = f"_{fingerprint(phases)}"
    chain = inline(rebind(_nothing, suffix))
    for index, phase in enumerate(reversed(phases)):
        template = _agents_then_rest if is_per_agent(phase) else _env_then_rest
        chain = inline(rebind(template, f"{suffix}_{index}", rule=compile_rule(phase, inline), rest=chain))
    return kernel(rebind(_each_env, rest=chain))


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
