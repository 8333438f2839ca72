"""Prints pip constraints that hold each dependency at the lower bound that pyproject.toml declares.

python tests/floors/pins.py [NAME ...]    # those that are named keep their version of constraints.txt
"""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def floors():
    """Python 3.10 has no reader of TOML, and this runs before anything is installed."""
    return dict(re.findall(r'"([\w-]+)(?:\[[\w,]+\])?>=([\d.]+)"', (ROOT / "pyproject.toml").read_text()))


def pins(kept):
    usual = dict(re.findall(r"(?m)^([\w-]+)==([\w.]+)", (ROOT / "constraints.txt").read_text()))
    return floors() | {name: usual[name] for name in kept}


if __name__ == "__main__":
    print("\n".join(f"{name}=={version}" for name, version in pins(sys.argv[1:]).items()))
