"""Ctrl-C and SIGTERM as a request to save and stop, which an env that hangs can neither hide nor block.

Python runs a signal's handler only when the main thread comes back to the interpreter, so a second thread listens too.
"""

import contextlib
import gc
import os
import select
import signal
import socket
import sys
import sysconfig
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import psutil

from surefoot.rollouts.borders.env_guard import call_env, calls_began

SIGNALS = (signal.SIGINT, signal.SIGTERM)
POLL_SECONDS = 0.5
PATIENCE_SECONDS = 4.0
"""After a signal: for a call of the env to return, then for the main thread to leave it, then for the exit."""
SLOW_ROUND = 5.0
"""Where no call of an env can be seen, a round has stalled once it takes this many times the longest so far."""
_OURS, _LOOP = str(Path(__file__).parents[1]) + os.sep, str(Path(__file__).with_name("loop.py"))
_STANDARD, _PACKAGES = sysconfig.get_path("stdlib"), (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))


class Abandoned(BaseException):
    """Raised inside a call that does not return. It is no `Exception`, so that the env does not catch it."""


def _is_the_users(file: str) -> bool:
    """An installed simulator counts, though outside a virtual environment it lies in the standard library's folder."""
    is_standard = file.startswith(_STANDARD) and not file.startswith(_PACKAGES)
    return not (is_standard or file.startswith((_OURS, "<")))


class Watchdog:
    def __init__(
        self,
        stall_seconds: float,
        on_stall: Callable[[str], None],
        save: Callable[[], None],
        on_exit: Callable[[], None],
    ) -> None:
        """`on_stall` gets a message. If the main thread cannot be freed, another calls `save` and then `on_exit`."""
        self._stall_seconds, self._on_stall, self._save, self._on_exit = stall_seconds, on_stall, save, on_exit
        self.signal: int | None = None
        """The first that was caught."""
        self._main = threading.get_ident()
        self._handled = self._abandons = False
        self._told_seconds = 0.0
        """Of the last stall that was told of. The next must be twice as long."""
        self._round_began: float | None = None
        self._longest_round: float | None = None
        self._over = threading.Event()

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """Around each round of play, which may be spent in a Game or in waiting for other processes."""
        began = self._round_began = time.monotonic()
        try:
            yield
        finally:
            self._round_began = None
            self._longest_round = max(self._longest_round or 0.0, time.monotonic() - began)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        heard, bell = socket.socketpair()
        with heard, bell, contextlib.ExitStack() as stack:
            bell.setblocking(False)
            if threading.current_thread() is threading.main_thread():
                stack.enter_context(_catching(self._handle, bell.fileno()))
            thread = threading.Thread(target=self._watch, args=(heard,), name="surefoot watchdog", daemon=True)
            thread.start()
            try:
                yield
            finally:
                self._over.set()
                bell.send(b"\0")
                thread.join()

    def _handle(self, number: int, _: object) -> None:
        if self._abandons:
            self._abandons = False
            raise Abandoned
        if self._handled and number == signal.SIGINT:  # A second Ctrl-C does not wait for the update to end.
            raise KeyboardInterrupt
        self._handled, self.signal = True, self.signal or number

    def _watch(self, heard: socket.socket) -> None:
        while not self._over.is_set():
            if select.select([heard], [], [], POLL_SECONDS)[0]:
                self.signal = self.signal or next((number for number in heard.recv(64) if number in SIGNALS), None)
            stalled = self._stalled_seconds()
            if stalled > max(PATIENCE_SECONDS if self.signal else self._stall_seconds, 2 * self._told_seconds):
                self._told_seconds = stalled
                self._on_stall(f"The env has not answered for {stalled:.0f} seconds.{self._whereabouts()}")
            if self.signal and stalled > PATIENCE_SECONDS:
                return self._break_out(self.signal)

    def _frames(self) -> list[tuple[FrameType, int]]:
        """The main thread's, innermost first. Only for a stall, since it is delicate.

        Python 3.11 may collect garbage while it makes a frame object. If the main thread runs meanwhile, it crashes.
        """
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return list(traceback.walk_stack(sys._current_frames()[self._main]))
        finally:
            if was_collecting:
                gc.enable()

    def _stalled_seconds(self) -> float:
        now, began, longest = time.monotonic(), self._round_began, self._longest_round
        if (call_began := calls_began.get(self._main)) is not None:
            return now - call_began
        return 0.0 if began is None or longest is None else now - began - SLOW_ROUND * longest

    def _whereabouts(self) -> str:
        """The innermost line of the env's own code, if it runs in this process."""
        for frame, line in self._frames():
            if frame.f_code is call_env.__code__ or frame.f_code.co_filename == _LOOP:
                break
            if _is_the_users(frame.f_code.co_filename):
                return f" It is at {frame.f_code.co_filename}:{line}, in {frame.f_code.co_name}()."
        return ""

    def _break_out(self, number: int) -> None:
        self._abandons = True
        if hasattr(signal, "pthread_kill"):
            signal.pthread_kill(self._main, number)
        if self._over.wait(PATIENCE_SECONDS):
            return
        # The env is in native code, has swallowed the exception, or now hangs in its `close`.
        try:
            self._save()
        finally:
            if not self._over.wait(POLL_SECONDS):
                for child in psutil.Process().children(recursive=True):
                    with contextlib.suppress(psutil.Error):
                        child.kill()
                with contextlib.suppress(Exception):  # The terminal may be gone.
                    self._on_exit()
                os._exit(128 + number)


_to_restore: dict[signal.Signals, Any] = {}
"""The handlers from before the run."""


@contextlib.contextmanager
def _catching(handle: Callable[[int, object], None], bell: int) -> Iterator[None]:
    previous = {number: signal.signal(number, handle) for number in SIGNALS}
    their_bell = signal.set_wakeup_fd(bell, warn_on_full_buffer=False)
    if not _to_restore and hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_release_child)
    _to_restore.update(previous)
    try:
        yield
    finally:
        signal.set_wakeup_fd(their_bell)
        for number, handler in previous.items():
            signal.signal(number, handler)


def _release_child() -> None:
    """A signal to a process that an env has forked is not a signal to the run."""
    if isinstance(getattr(signal.getsignal(signal.SIGTERM), "__self__", None), Watchdog):
        signal.set_wakeup_fd(-1)
        for number, handler in _to_restore.items():
            signal.signal(number, handler)
