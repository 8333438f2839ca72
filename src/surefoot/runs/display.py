"""What a run shows while it trains: a live panel on a terminal, plain lines anywhere else."""

import math
import time
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

PANEL_SECONDS, LINE_SECONDS = 0.25, 5.0
CURVE_POINTS = 48
_BARS = "▁▂▃▄▅▆▇█"
_LOSSES = ("entropy", "kl", "explained_variance", "learning_rate")


@dataclass
class Status:
    """What there is to show after an update."""

    row: dict[str, Any]
    share_done: float | None
    seconds_left: float | None
    time_shares: dict[str, float]
    incidents: dict[str, int] = field(default_factory=dict)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class Display:
    """Everything is shown as `Text`, so that names and messages are never taken for markup."""

    def __init__(self, title: str, quiet: bool = False) -> None:
        self._title = title
        self._console = Console(quiet=quiet, highlight=False)
        self._errors = Console(stderr=True, highlight=False)
        self._live = Live(console=self._console, auto_refresh=False) if self._console.is_terminal else None
        self._shown = -math.inf
        self._scores: dict[str, float] = {}
        self._curve: list[float] = []
        self._stride = self._updates = 1

    def say(self, message: str) -> None:
        self._console.print(Text(message), soft_wrap=True)

    def warn(self, message: str) -> None:
        """Shown even by a quiet run."""
        console = self._console if self._live and self._live.is_started else self._errors
        console.print(Text(message, "yellow"), soft_wrap=True)

    def update(self, status: Status, last: bool = False) -> None:
        self._remember(status.row)
        if not last and time.monotonic() - self._shown < (PANEL_SECONDS if self._live else LINE_SECONDS):
            return
        self._shown = time.monotonic()
        if self._live is None:
            self.say("  ".join([self._pace(status), *self._pairs(self._scores)]))
        elif not self._console.quiet:
            self._live.start()
            self._live.update(self._panel(status), refresh=True)

    def close(self) -> None:
        if self._live and self._live.is_started:
            self._live.stop()

    def _remember(self, row: dict[str, Any]) -> None:
        """Keep the latest scores, since not every update ends an episode, and a thinned curve of the return."""
        for key, value in row.items():
            if key in ("return", "length", "eval/return") or key.startswith("env/") or key.endswith("/elo"):
                self._scores[key.removeprefix("env/")] = value
        self._updates += 1
        if "return" in self._scores and self._updates % self._stride == 0:
            self._curve.append(self._scores["return"])
        if len(self._curve) > CURVE_POINTS:
            self._curve, self._stride = self._curve[::2], 2 * self._stride

    @staticmethod
    def _pairs(values: dict[str, float]) -> list[str]:
        return [f"{key} {number(value)}" for key, value in list(values.items())[:8]]

    @staticmethod
    def _pace(status: Status) -> str:
        row = status.row
        left = "" if status.seconds_left is None else f"  {clock(status.seconds_left)} left"
        phase = f"  {row['phase']}" if "phase" in row else ""
        return f"step {row['step']:,}  {row['steps_per_second']:,.0f}/s  {clock(row['seconds'])}{left}{phase}"

    def _sparkline(self) -> str:
        low, high = min(self._curve, default=0), max(self._curve, default=0)
        return "".join(_BARS[round((len(_BARS) - 1) * (y - low) / (high - low or 1))] for y in self._curve)

    def _panel(self, status: Status) -> RenderableType:
        lines = {"progress": self._pace(status), "episodes": "  ".join(self._pairs(self._scores)) or "none ended yet"}
        lines["return"] = self._sparkline()
        for policy in (key.removesuffix("/entropy") for key in status.row if key.endswith("/entropy")):
            lines[policy] = "  ".join(self._pairs({name: status.row[f"{policy}/{name}"] for name in _LOSSES}))
        lines["time"] = "  ".join(f"{part} {share:.0%}" for part, share in status.time_shares.items())
        lines["incidents"] = "  ".join(f"{cause} x{count:,}" for cause, count in status.incidents.items()) or "none"
        table = Table.grid(padding=(0, 2))
        for label, line in lines.items():
            table.add_row(Text(label, "dim"), Text(line, "yellow" if label == "incidents" and status.incidents else ""))
        bar = [] if status.share_done is None else [ProgressBar(total=1, completed=status.share_done)]
        return Panel(Group(table, *bar), title=Text(self._title, "bold"), title_align="left", border_style="dim")
