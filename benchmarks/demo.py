"""The demo's score and memory, and how soon the command answers: python benchmarks/demo.py [MINUTES]

With more minutes than the demo's one, it also shows whether memory stays flat.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

SUREFOOT = Path(sys.executable).with_name("surefoot")


def help_seconds() -> float:
    start = time.perf_counter()
    subprocess.run([SUREFOOT, "--help"], check=True, capture_output=True)
    return time.perf_counter() - start


def main(minutes: float) -> None:
    print(f"surefoot --help: {statistics.median(help_seconds() for _ in range(5)):.2f} s")
    with tempfile.TemporaryDirectory() as out:
        command = [SUREFOOT, "train", "tag", f"minutes={minutes}", "--out", out, *sys.argv[2:]]
        process, megabytes = psutil.Popen(command, stdout=subprocess.DEVNULL), []
        while process.poll() is None:
            megabytes.append(process.memory_info().rss / 1e6)
            time.sleep(0.2)
        tenths = [max(megabytes[len(megabytes) * i // 10 : len(megabytes) * (i + 1) // 10]) for i in range(10)]
        print("peak MB in each tenth of the run:", *(f"{peak:.0f}" for peak in tenths))
        summary = json.loads(Path(out, "summary.json").read_text())
        print(f"{summary['steps']:,} steps at {summary['steps_per_second']:,.0f} a second")
        for opponent in ("random", "scripted"):
            result = json.loads(subprocess.check_output([SUREFOOT, "eval", out, "--opponent", opponent, "--json"]))
            tagged, steps = result["metrics"]["tagged"], result["length"]
            print(f"against {opponent} runners: {tagged:.2f} of 20 tagged in {steps:.0f} steps")


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 1)
