"""Real processes: starting them, with no network if need be, and seeing that they end."""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

COMMAND = Path(sys.executable).with_name("surefoot")
ROOT = Path(__file__).parents[1]
PATIENCE = 900
"""Seconds. It is there to end a test that hangs, so it is far above what the slowest machine needs."""
posix = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
_SEAL = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@functools.cache
def _can_seal():
    return bool(shutil.which("unshare")) and subprocess.run([*_SEAL, "true"], capture_output=True).returncode == 0


def sealed(*words):
    """A command that has a loopback interface of its own, and no other. Ray, torchrun and W&B run only like this."""
    if not _can_seal():
        pytest.skip("needs unshare and ip, to keep it off the network")
    return [*_SEAL, *map(str, words)]


@contextlib.contextmanager
def running(*words, **options):
    """A process whose output and errors come as one text. Whatever is left of it is killed afterwards."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    with psutil.Popen(list(map(str, words)), env=os.environ | {"PYTHONPATH": path}, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for each in (*process.children(recursive=True), process):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        each.kill()


def output_of(process):
    """What it wrote, once it has ended."""
    return process.communicate(timeout=PATIENCE)[0]


def finished(*words, **options):
    """Its exit status and what it wrote."""
    with running(*words, **options) as process:
        text = output_of(process)
        return process.returncode, text


def wait_until(condition, process=None):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert process is None or process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def assert_gone(processes):
    def alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    assert processes
    wait_until(lambda: not any(map(alive, processes)))
