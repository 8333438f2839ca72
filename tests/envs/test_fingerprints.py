import sys

import numpy as np
import pytest

from surefoot.envs.kernels import launcher
from surefoot.envs.kernels.fingerprints import fingerprint

CONSTANTS = """
import enum, typing, numpy as np, numba
NUMBER, TABLE, PAIRS, UNREAD = {0}, np.array([0] * 5000 + [{0}] + [0] * 5000), ((0, {0}),), {1}
class Kind(enum.IntEnum):
    WALL = {0}
class Limits(typing.NamedTuple):
    speed: int
LIMITS = Limits({0})
def plain():
    return NUMBER
def by_default(number={0}):
    return number
def _make(number):
    return lambda: number
enclosing, compiled = _make({0}), numba.njit(plain)
"""
READINGS = (
    "NUMBER",
    "TABLE[5000]",
    "PAIRS[0][1]",
    "Kind.WALL",
    "LIMITS.speed",
    "constants.NUMBER",
    "package.constants.Kind.WALL.value",
    "[NUMBER for _ in range(1)][0]",
    "(lambda: constants.NUMBER)()",
    "plain()",
    "constants.compiled()",
    "by_default()",
    "enclosing()",
)


def rule(reading, number, unread=0):
    package, constants = type(sys)("package"), type(sys)("package.constants")
    exec(CONSTANTS.format(number, unread), vars(constants))
    package.constants, constants.package = constants, package
    names = vars(constants) | {"constants": constants, "__name__": "rules"}
    exec(f"def rule():\n    return {reading}", names)
    return names["rule"]


@pytest.mark.parametrize("reading", READINGS)
def test_a_fingerprint_follows_the_values_that_are_read_and_no_others(reading):
    assert fingerprint(rule(reading, 1)) == fingerprint(rule(reading, 1, unread=2)) != fingerprint(rule(reading, 2))


def test_a_kernel_is_not_taken_from_the_disk_once_a_constant_of_a_later_callee_has_changed(tmp_path):
    file = tmp_path / "rules.py"
    file.write_text("@kernel\ndef fill(out):\n    out[0] = later()\n@inline\ndef later():\n    return NUMBER\n")
    results = []
    for number in (1, 1, 22):
        names = {"kernel": launcher.kernel, "inline": launcher.inline, "NUMBER": number, "__name__": "__main__"}
        exec(compile(file.read_text(), file, "exec"), names)
        names["fill"](out := np.zeros(1))
        results.append((out[0], len(names["fill"].stats.cache_hits)))
    assert results == [(1, 0), (1, 1), (22, 0)]
