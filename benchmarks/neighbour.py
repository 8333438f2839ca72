"""How much one busy process slows training from a script that imported torch first, and from the command.

python benchmarks/neighbour.py [REPEATS]
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

WORK = {
    "cartpole": ["fused=false", "num_envs=256", "minutes=0.06"],
    "go5": ["minutes=0.1"],
}
SCRIPT = """
import sys, torch, surefoot
from surefoot.config.text import parse_overrides
surefoot.train(sys.argv[1], sys.argv[-1], **parse_overrides(sys.argv[2:-2]))
"""
WAYS = {
    "command": (["-m", "surefoot", "train"], {}),
    "script": (["-c", SCRIPT], {}),
    "script with OpenMP's own spin": (["-c", SCRIPT], {"GOMP_SPINCOUNT": "300000"}),
}


@contextlib.contextmanager
def busy_process():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def rate(preset, way):
    start, variables = WAYS[way]
    with tempfile.TemporaryDirectory() as folder:
        words = [sys.executable, *start, preset, *WORK[preset], "threads=2", "--out", folder]
        subprocess.run(words, env=os.environ | variables, check=True, stdout=subprocess.DEVNULL)
        return json.loads(Path(folder, "summary.json").read_text())["steps_per_second"]


def main(repeats=3):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    for preset in WORK:
        rates = {(way, place): [] for way in WAYS for place in ("alone", "beside")}
        for _ in range(repeats):
            for way, place in rates:
                with busy_process() if place == "beside" else contextlib.nullcontext():
                    rates[way, place].append(rate(preset, way))
        for way in WAYS:
            alone, beside = median(rates[way, "alone"]), median(rates[way, "beside"])
            print(f"{preset}, {way}: {alone:,.0f} steps/s alone, {beside:,.0f} beside it ({alone / beside:.1f}x)")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
