"""One row of metrics for each update, to metrics.jsonl and to TensorBoard."""

import contextlib
import json
import math
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from surefoot.runs.folder import METRICS

FORMAT = 1
BOARD_SECONDS = 0.5
"""TensorBoard gets at most one ordinary row in this time: its checksums are slow, and it thins the points anyway."""


class MetricsLog:
    def __init__(self, folder: Path, size: int, step: int) -> None:
        """Go on from the checkpoint at `step`, when the file had `size` bytes. Later rows are about to be redone."""
        self._lines = (folder / METRICS).open("ab")
        self._lines.seek(self._lines.truncate(min(size, self._lines.tell())))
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
            values = [Summary.Value(tag=key, simple_value=value) for key, value in latest.items()]
            self._event(step=step, summary=Summary(value=values))

    def _event(self, **fields: Any) -> None:
        self._board.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._board.flush()

    def close(self) -> None:
        for finish in (self._show, self._lines.close, self._board.close):
            with contextlib.suppress(OSError):  # Every row was flushed, so a full disk has been reported.
                finish()
