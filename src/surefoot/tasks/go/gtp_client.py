"""Runs another program that speaks GTP, and never waits for it longer than allowed."""

import contextlib
import os
import queue
import re
import shlex
import subprocess
import tempfile
import threading

import psutil

from surefoot.errors import UsageError

MAX_REPLY = 2**20
QUIT_SECONDS, LAST_WORDS = 2.0, 400


class EngineFailed(Exception):
    """Says what the engine did, as the rest of a sentence about it."""


def split_command(command: str, *, windows: bool) -> list[str]:
    """The words of a command, without their quotes. On Windows, backslashes and apostrophes belong to paths."""
    words = shlex.shlex(command, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if windows:
        words.escape, words.quotes = "", '"'
    return list(words)


class Opponent:
    def __init__(self, command: str, seconds: float) -> None:
        """`command` is split like a shell's, but no shell runs it. Each reply may take that many `seconds`."""
        self._seconds, self._errors = seconds, tempfile.TemporaryFile()  # noqa: SIM115
        try:
            if not (words := split_command(command, windows=os.name == "nt")):
                raise ValueError("there is no command")
            words[0] = os.path.expanduser(words[0])  # noqa: PTH111
            self._process = subprocess.Popen(
                words, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors
            )
        except (OSError, ValueError) as error:
            self._errors.close()
            reason = getattr(error, "strerror", error)
            raise UsageError(f"--opponent gtp:{command} could not be started: {reason}.") from None
        self._replies: queue.Queue[str | None] = queue.Queue()
        self._asked = threading.Semaphore(0)
        self._waiting = False
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        """Read one reply for each question, so that an engine that babbles cannot fill the memory."""
        assert self._process.stdout
        with self._process.stdout as output:
            while self._asked.acquire():
                reply, room = "", MAX_REPLY
                while room > 0 and (line := output.readline(room)) and (line.strip() or not reply):
                    room -= len(line)
                    if reply or line.startswith((b"=", b"?")):  # Some engines print a banner.
                        reply += line.decode(errors="replace")
                self._replies.put(reply.strip() if line else None)
                if not line:
                    return

    def ask(self, command: str) -> str:
        """The reply, without its `=`. Raises EngineFailed."""
        assert self._process.stdin
        with contextlib.suppress(OSError):  # If it has died, its output ends too.
            self._process.stdin.write(f"{command}\n".encode())
        self._asked.release()
        self._waiting = True
        try:
            reply = self._replies.get(timeout=self._seconds)
        except queue.Empty:
            raise EngineFailed(f"did not answer `{command}` within env.engine_seconds={self._seconds:g}") from None
        self._waiting = False
        if reply is None:
            raise EngineFailed(f"ended without answering `{command}`{self._last_words()}")
        if not reply.startswith("="):
            raise EngineFailed(f"answered `{command}` with {reply[:LAST_WORDS]!r}")
        return re.sub(r"^=\d*", "", reply).strip()

    def knows(self, command: str) -> bool:
        return self.ask(f"known_command {command}") == "true"

    def _last_words(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(QUIT_SECONDS)
        self._errors.seek(max(0, self._errors.seek(0, os.SEEK_END) - LAST_WORDS))
        said = self._errors.read().decode(errors="replace").strip()
        return f" (exit status {self._process.returncode}{f', saying {said!r}' if said else ''})"

    def close(self) -> None:
        """Ask it to quit, and end it and its children if it does not."""
        assert self._process.stdin
        children: list[psutil.Process] = []
        with contextlib.suppress(OSError, psutil.Error, subprocess.TimeoutExpired), self._process.stdin as commands:
            children = (
                psutil.Process(self._process.pid).children(recursive=True) if self._process.poll() is None else []
            )
            commands.write(b"quit\n")
            self._process.wait(0 if self._waiting else QUIT_SECONDS)
        self._process.kill()
        for child in children:
            with contextlib.suppress(psutil.Error):
                child.kill()
        self._process.wait()
        self._errors.close()
        self._asked.release(2)  # For the listener to read the reply to `quit`, and then the end.
