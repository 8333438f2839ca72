"""What `report` and `render` cost as whole commands, start-up included: python benchmarks/pictures.py [PART ...]

The parts are `report` and the presets that have a picture. Each run is trained for one update first, which leaves its
kernels compiled, as they are after any training. The targets are 10 s, 500 MB and a file of 10 MB for a report on
100,000 updates, and 20 s for a GIF. It needs Linux or macOS.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from surefoot import tasks

UPDATES = 100_000
COUNTS = ("step", "update", "agent_steps", "episodes", "seconds")


def command(*words: object) -> str:
    """Run surefoot, and say what that took."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "surefoot", *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"surefoot {words[0]} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    seconds, busy = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return f"{seconds:.1f} s ({busy:.1f} s of CPU), {peak / 1e6:.0f} MB of memory"


def trained(preset: str, folder: Path, *settings: str) -> Path:
    command("train", preset, "steps=1", *settings, "--out", folder / preset)
    return folder / preset


def lengthen(metrics: Path) -> None:
    """Repeat a real row, with noise on every figure, since real training would take hours."""
    first = json.loads(metrics.read_text().splitlines()[0])
    with metrics.open("w") as file:
        for update in range(1, UPDATES + 1):
            row = {key: x + random.gauss(0, 1) if isinstance(x, float) else x for key, x in first.items()}
            print(json.dumps(row | {key: first[key] * update for key in COUNTS}), file=file)


def measure(part: str, folder: Path) -> str:
    if part == "report":
        run, file = trained("tag-warpdrive", folder), folder / "report.html"  # Both teams learn, so its rows are wide.
        lengthen(run / "metrics.jsonl")
        cost = command("report", run, "-o", file)
        assert "data:image/gif" in file.read_text("utf-8"), "the report has no video"
    else:
        file = folder / "video.gif"
        small = ["num_envs=2"] * part.startswith("go")  # `render` plays one game in any case.
        cost = command("render", trained(part, folder, *small), "-o", file)
    return f"{part}: {cost}, a file of {file.stat().st_size / 1e6:.1f} MB"


if __name__ == "__main__":
    # A child's peak memory starts from this process's, so this one must not import torch.
    for part in sys.argv[1:] or [
        "report",
        *(preset for preset in tasks.presets() if not preset.startswith("dialogue")),
    ]:
        with tempfile.TemporaryDirectory() as scratch:
            print(measure(part, Path(scratch)), flush=True)
