"""Lines of input, read on a thread of their own, so that a search can tell at once that one has come."""

import queue
import threading
from typing import BinaryIO, NamedTuple


class Line(NamedTuple):
    text: str
    is_cut: bool
    """It was too long, and this is its start."""


class Inbox:
    def __init__(self, source: BinaryIO, longest: int) -> None:
        self._lines: queue.Queue[Line | None] = queue.Queue(1)
        self._arrived = threading.Event()
        threading.Thread(target=self._listen, args=(source, longest), daemon=True).start()

    def _listen(self, source: BinaryIO, longest: int) -> None:
        try:
            while line := source.readline(longest):
                rest, is_cut = line, False
                while len(rest) == longest and not rest.endswith(b"\n"):
                    rest, is_cut = source.readline(longest), True
                self._put(Line(line.decode("utf-8-sig", "replace"), is_cut))
        finally:
            self._put(None)

    def _put(self, line: Line | None) -> None:
        self._lines.put(line)
        self._arrived.set()

    def has_news(self, patience: float = 0.0) -> bool:
        """Whether `take` would not wait. This waits up to so many seconds for that."""
        self._arrived.clear()
        if self._lines.empty() and patience:
            self._arrived.wait(patience)
        return not self._lines.empty()

    def take(self) -> Line | None:
        """None at the end of the input."""
        return self._lines.get()
