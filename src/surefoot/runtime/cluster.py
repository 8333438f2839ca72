"""A connection to Ray: to the cluster at `ray.address`, or to one on this machine that speaks to no other."""

import contextlib
import logging
import os
import signal
import site
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from surefoot.config.variables import expand
from surefoot.errors import UsageError, import_extra
from surefoot.runtime import processes

LOCAL_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
"""Without the first, on Linux too, Ray finds its own address by way of a public one, and listens on that."""
OBJECT_STORE_BYTES = 256 * 2**20
"""Ray's default is a third of the machine's memory. Only weights and games pass through."""
_REAL_HOME = "SUREFOOT_HOME"


@contextlib.contextmanager
def connection(address: str | None, cpus: int) -> Iterator[ModuleType]:
    """The `ray` module, connected. A program that has connected already keeps its own connection."""
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        yield ray
        return
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # Ray installs a handler, and leaves it.
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        ray = _join(address) if address else _start(stack.enter_context(tempfile.TemporaryDirectory()), cpus)
        stack.callback(ray.shutdown)
        yield ray


def _join(address: str) -> ModuleType:
    ray = import_extra("ray", "ray")
    try:
        ray.init(expand(address), logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise UsageError(f"ray.address={address}: no Ray cluster can be joined there. {error}") from None
    return ray


def _start(home: str, cpus: int) -> ModuleType:
    # Unless this file is in the home folder, Ray asks the metadata addresses of three clouds which one it runs in.
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    moved = {"HOME": home, "USERPROFILE": home, _REAL_HOME: str(Path.home()), "PYTHONUSERBASE": site.getuserbase()}
    with processes.variables(LOCAL_ONLY | moved):
        ray = import_extra("ray", "ray")
        # The public `ray.util.get_node_ip_address` would tell too, but by the very connection that this prevents.
        if import_extra("ray._private.ray_constants", "ray").ENABLE_RAY_CLUSTER:
            raise UsageError(
                "Ray was imported before surefoot could confine it to this machine. Call ray.init() yourself first, "
                "or set RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 before the import."
            )
        ray.init(
            "local",
            num_cpus=cpus,
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=False,
            logging_level=logging.ERROR,
            _node_ip_address="127.0.0.1",
        )
    return ray


def come_home() -> None:
    """In a Ray worker: undo the move of the home folder, which the user's code may need."""
    if home := os.environ.get(_REAL_HOME):
        os.environ.update(HOME=home, USERPROFILE=home)
