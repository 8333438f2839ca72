"""One row of metrics for each update, to metrics.jsonl and to TensorBoard.

The events are written here because torch's `SummaryWriter` took 2.4 ms for a row of 30 metrics, against 0.2 ms. It
also writes from a thread of its own, which dies with a traceback when a write fails, as on a full disk.
"""

import contextlib
import json
import math
import time
from pathlib import Path
from typing import Any, BinaryIO

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from surefoot.runs.folder import METRICS

FORMAT = 1
BOARD_SECONDS = 0.5
"""TensorBoard gets at most one ordinary row in this time: its checksums are slow, and it thins the points anyway."""
LARGEST_SHOWN = 3.4e38
"""TensorBoard holds float32."""
_BLOCK = 1 << 16


def _end_of_last_row(file: BinaryIO, size: int) -> int:
    """Within the first `size` bytes. Half a row that stayed would spoil the next one too."""
    while size:
        start = file.seek(max(0, size - _BLOCK))
        if (newline := file.read(size - start).rfind(b"\n")) >= 0:
            return start + newline + 1
        size = start
    return 0


def _board_value(name: str, number: float) -> Summary.Value:
    tag = name.encode(errors="backslashreplace").decode()
    return Summary.Value(tag=tag, simple_value=max(-LARGEST_SHOWN, min(number, LARGEST_SHOWN)))


class MetricsLog:
    def __init__(self, folder: Path, size: int, step: int) -> None:
        """Go on from the checkpoint at `step`, when the file had `size` bytes. Later rows are about to be redone."""
        self._lines = (folder / METRICS).open("a+b")
        self._lines.seek(self._lines.truncate(_end_of_last_row(self._lines, min(size, self._lines.tell()))))
        self._board = RecordWriter((folder / f"events.out.tfevents.{time.time():.6f}").open("wb"))
        self._board_time = -math.inf
        self._unshown: dict[str, Any] = {}
        self._event(file_version="brain.Event:2")
        self._event(step=step + 1, session_log=SessionLog(status=SessionLog.START))

    @property
    def size(self) -> int:
        return self._lines.tell()

    def write(self, row: dict[str, Any]) -> None:
        kept = {key: value for key, value in row.items() if not isinstance(value, float) or math.isfinite(value)}
        self._lines.write(json.dumps({"format": FORMAT, **kept}).encode() + b"\n")
        self._lines.flush()
        self._unshown |= {key: value for key, value in kept.items() if isinstance(value, int | float)}
        if time.monotonic() - self._board_time >= BOARD_SECONDS or "eval/return" in kept:
            self._show()

    def _show(self) -> None:
        latest, self._unshown, self._board_time = self._unshown, {}, time.monotonic()
        if step := latest.pop("step", None):
            values = [_board_value(key, value) for key, value in latest.items()]
            self._event(step=step, summary=Summary(value=values))

    def _event(self, **fields: Any) -> None:
        self._board.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._board.flush()

    def close(self) -> None:
        for finish in (self._show, self._lines.close, self._board.close):
            with contextlib.suppress(OSError):  # Every row was flushed, so a full disk has been reported.
                finish()
