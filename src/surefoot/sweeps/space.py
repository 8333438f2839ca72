"""What a sweep varies, from its `KEY=A,B` and `KEY=LOW..HIGH` words."""

import itertools
import math
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from surefoot.config import options
from surefoot.config.text import parse_overrides
from surefoot.config.variables import VARIABLE
from surefoot.errors import UsageError

ALGORITHM = "algorithm.name"
MAX_WHOLE_SPAN = 2**53
"""Optuna draws whole numbers as floats."""
_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_RANGE = re.compile(rf"(log:)?({_NUMBER})\.\.({_NUMBER})")


class Range(NamedTuple):
    """Of whole numbers, if both ends are ints."""

    low: float
    high: float
    log: bool


@dataclass
class Space:
    fixed: dict[str, Any] = field(default_factory=dict)
    choices: dict[str, list[Any]] = field(default_factory=dict)
    ranges: dict[str, Range] = field(default_factory=dict)
    seeds: list[int] = field(default_factory=list)
    """Every trial is run with each."""

    @classmethod
    def parse(cls, words: Iterable[str]) -> "Space":
        space, seen = cls(), set()
        for word in words:
            key, equals, text = word.partition("=")
            if not equals or not key:
                raise UsageError(f"{word}: write KEY=VALUE, KEY=A,B or KEY=LOW..HIGH.")
            if key in seen:
                raise UsageError(f"{key} is given twice. List its values once, as in {key}=A,B.")
            seen.add(key)
            values = _range(word, text) or _values(word, text)
            if key == "seed":
                space.seeds = _seeds(word, values)
            elif isinstance(values, Range):
                space.ranges[key] = values
            elif len(values) > 1:
                space.choices[key] = values
            else:
                space.fixed[key] = values[0]
        return space

    @property
    def varied(self) -> list[str]:
        return [*self.choices, *self.ranges]

    @property
    def grid_size(self) -> int:
        return math.prod(map(len, self.choices.values()))

    @property
    def size(self) -> float:
        """How many different trials there can be."""
        spans = (high - low + 1 if isinstance(low, int) else math.inf for low, high, _ in self.ranges.values())
        return self.grid_size * math.prod(spans)

    def grid(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.choices, each, strict=True)) for each in itertools.product(*self.choices.values()))

    def holds(self, settings: Any) -> bool:
        """Whether a trial with these settings can have come from here."""
        if not isinstance(settings, dict) or settings.keys() != set(self.varied):
            return False
        numbers = all(isinstance(settings[key], int | float) for key in self.ranges)
        return numbers and all(repr(settings[key]) in map(repr, values) for key, values in self.choices.items())

    def position(self, key: str, value: Any) -> int:
        """Of a choice. `1`, `1.0` and `true` are three different ones."""
        return [repr(each) for each in self.choices[key]].index(repr(value))

    def samples(self) -> Iterator[dict[str, Any]]:
        """Settings in which each choice and each end of a range comes up once, with each algorithm."""
        values = self.choices | {key: [each.low, each.high] for key, each in self.ranges.items()}
        algorithms = [{ALGORITHM: name} for name in values.pop(ALGORITHM, ())] or [{}]
        for algorithm in algorithms:  # Each takes keys of its own.
            first = algorithm | {key: each[0] for key, each in values.items()}
            yield first
            yield from [first | {"seed": max(self.seeds)}] if self.seeds else []
            yield from (first | {key: value} for key, each in values.items() for value in each[1:])


def _range(word: str, text: str) -> Range | None:
    if not (match := _RANGE.fullmatch(text.strip())):
        return None
    whole = all(end.lstrip("+-").isdigit() for end in match.groups()[1:])
    low, high = map(int if whole else float, match.groups()[1:])
    if high - low > (MAX_WHOLE_SPAN if whole else sys.float_info.max):
        raise UsageError(f"{word}: that range is too wide to search.")
    if low >= high or (match[1] and low <= 0):
        raise UsageError(f"{word}: a range runs from a lower to a higher number, both above 0 with log:.")
    return Range(low, high, bool(match[1]))


def _values(word: str, text: str) -> list[Any]:
    """In the form that JSON holds exactly, for sweep.json and for the jobs."""
    if VARIABLE.search(text) and not set(VARIABLE.sub("", text)) & set("[]{}'\""):
        values = [parse_overrides([f"value={each}"])["value"] for each in text.split(",")]  # A list takes no braces.
    else:
        try:
            values = parse_overrides([f"values=[{text}]"])["values"] or [None]
        except UsageError:
            advice = "Quote one that holds a comma or a bracket."
            raise UsageError(f"{word}: the values are not valid YAML. {advice}") from None
    values = options.as_json(options.stored(values, word.partition("=")[0]))
    if word.startswith("seed="):
        return values
    distinct = {repr(value): value for value in values}
    return list(distinct.values())


def _seeds(word: str, values: Range | list[Any]) -> list[int]:
    if isinstance(values, Range) and isinstance(values.low, int) and values.high - values.low < 1000:
        values = list(range(values.low, int(values.high) + 1))
    if not all(type(seed) is int and seed >= 0 for seed in values) or len(set(values)) < len(values):
        raise UsageError(f"{word}: give different whole numbers, as in seed=0,1,2 or seed=0..4, up to 1,000 of them.")
    return list(values)  # type: ignore[arg-type]
