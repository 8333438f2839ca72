"""Child processes that cannot outlive their parent, even one that is killed."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any


def start(module: str, *arguments: object, **options: Any) -> subprocess.Popen[bytes]:
    """`python -m module`, which finds what this process finds. A terminal's Ctrl-C is left to the parent."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    path = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    return subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | path, start_new_session=True, **options)


def when_orphaned(action: Callable[[], object]) -> None:
    """In such a child: call `action` once the parent has closed the pipe, as the system does for one that dies."""
    pipe = os.dup(0)
    with open(os.devnull) as nothing:  # noqa: PTH123  # Whatever else reads standard input must not wait for it.
        os.dup2(nothing.fileno(), 0)

    def wait() -> None:
        os.read(pipe, 1)
        action()

    threading.Thread(target=wait, daemon=True).start()


def stop(children: Iterable[subprocess.Popen[bytes]], seconds: float) -> None:
    """Tell them to end, and kill those that have not within so many `seconds`."""
    children, deadline = list(children), time.monotonic() + seconds
    for child in children:
        assert child.stdin is not None
        child.stdin.close()
    for child in children:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(max(0, deadline - time.monotonic()))
        child.kill()
        child.wait()


def fate(exit_code: int) -> str:
    return f"was killed by {signal.Signals(-exit_code).name}" if exit_code < 0 else f"exited with status {exit_code}"


@contextlib.contextmanager
def variables(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for a while."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
