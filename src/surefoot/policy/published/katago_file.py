"""KataGo's model files, versions 8 to 16: words, and arrays that are either a line of text or `@BIN@` and float32."""

import math
import re
from typing import Any

import numpy as np

from surefoot.policy.published.contents import (
    MAX_BLOCKS,
    MAX_WIDTH,
    BadFile,
    Contents,
    finite,
    inverse_deviation,
    numbers,
)
from surefoot.policy.published.katago import GLOBALS, MARGIN_UNIT, PLANES

VERSIONS = range(8, 17)
NAMES_ACTIVATIONS, HAS_MULTIPLIERS, HAS_OPTIONS = 11, 13, 15
"""The first version that does."""
WIN, LOSS, LEAD, LEAD_MULTIPLIER = 0, 1, 2, 3
_ACTIVATIONS = {"ACTIVATION_RELU": "relu", "ACTIVATION_MISH": "mish"}
_WORD, _BINARY = re.compile(rb"\s*(\S{1,200})(?!\S)"), re.compile(rb"\s*@BIN@")


class _Words:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0
        self.part = "its header"
        """Where in the network the reading is, for messages."""

    def damaged(self, what: str) -> BadFile:
        is_short = not self._data[self._at :].strip()
        return BadFile(f"is cut short, in {self.part}" if is_short else f"is damaged: {self.part} {what}")

    def word(self) -> str:
        if not (found := _WORD.match(self._data, self._at)):
            raise self.damaged("is followed by no word")
        self._at = found.end()
        return found[1].decode(errors="replace")

    def name(self) -> None:
        self.part = self.word()[:60]

    def count(self, least: int = 1, most: int = MAX_WIDTH) -> int:
        word = self.word()
        if not (re.fullmatch("[0-9]{1,9}", word) and least <= int(word) <= most):
            raise self.damaged(f"has {word[:20]!r} where a number from {least} to {most} belongs")
        return int(word)

    def number(self) -> float:
        return float(numbers(self.word().encode(), self.part)[0])

    def array(self, *shape: int) -> np.ndarray:
        size = math.prod(shape)
        if found := _BINARY.match(self._data, self._at):
            self._at = found.end() + 4 * size
            if self._at > len(self._data):
                raise self.damaged("")
            return finite(np.frombuffer(self._data, "<f4", size, found.end()), self.part).reshape(shape)
        parts, read = [], 0
        while read < size and self._at < len(self._data):
            end = self._data.find(b"\n", self._at) + 1 or len(self._data)
            parts.append(numbers(self._data[self._at : end], self.part))
            self._at, read = end, read + len(parts[-1])
        if read != size:
            raise self.damaged(f"has {read:,} numbers, not {size:,}")
        return np.concatenate(parts).reshape(shape)

    def require_end(self) -> None:
        if self._data[self._at :].strip():
            raise BadFile("is damaged: it goes on after the network's last layer")


class _Reader:
    """Each method reads one part into `weights`, under that key."""

    def __init__(self, words: _Words, version: int) -> None:
        self._words, self._version = words, version
        self.weights: dict[str, np.ndarray] = {}
        self.activations: set[str] = set()

    def convolution(self, key: str, kept: int | None = None) -> int:
        """Gives its width. KataGo's row 0 is at the top, so the kernel is turned over."""
        words = self._words
        words.name()
        shape = [words.count() for _ in range(4)]
        if (words.count(), words.count()) != (1, 1):
            raise BadFile(f"has a dilated convolution, {words.part}, which surefoot cannot run")
        self.weights[f"{key}.weight"] = words.array(*shape)[::-1].transpose(3, 2, 0, 1)[:kept]
        return shape[3]

    def matrix(self, key: str, kept: int | None = None) -> int:
        words = self._words
        words.name()
        shape = words.count(), words.count()
        self.weights[f"{key}.weight"] = words.array(*shape).T[:kept]
        return shape[1]

    def linear(self, key: str) -> int:
        width = self.matrix(key)
        self._words.name()
        self.weights[f"{key}.bias"] = self._words.array(self._words.count(width, width))
        return width

    def activation(self) -> None:
        self._words.name()
        kind = self._words.word() if self._version >= NAMES_ACTIVATIONS else "ACTIVATION_RELU"
        self.activations.add(_ACTIVATIONS.get(kind, kind))
        if kind not in _ACTIVATIONS or len(self.activations) > 1:
            raise BadFile(f"has {kind[:40]} in {self._words.part}. surefoot runs ReLU or Mish, the same in all layers")

    def activate(self, key: str) -> None:
        words = self._words
        words.name()
        channels, epsilon, has_scale, has_bias = words.count(), words.number(), words.count(0, 1), words.count(0, 1)
        mean, variance = words.array(channels), words.array(channels)
        scale = inverse_deviation(variance, epsilon, words.part) * (words.array(channels) if has_scale else 1)
        bias = (words.array(channels) if has_bias else 0) - mean * scale
        self.weights |= {f"{key}.scale": scale[:, None, None], f"{key}.bias": bias[:, None, None]}
        self.activation()

    def pooled(self, key: str) -> int:
        width = self.convolution(f"{key}.convolution")
        self.activate(f"{key}.activate")
        self.matrix(f"{key}.to_bias")
        return width

    def blocks(self, key: str, count: int, may_nest: bool) -> list[dict[str, Any]]:
        return [self._block(f"{key}.blocks.{index}", may_nest) for index in range(count)]

    def _block(self, key: str, may_nest: bool) -> dict[str, Any]:
        words = self._words
        kind = words.word()
        if kind not in ("ordinary_block", "gpool_block", *["nested_bottleneck_block"] * may_nest):
            if kind.endswith("block"):
                raise BadFile(f"has a {kind[:40]}, which surefoot cannot run")
            raise words.damaged("is followed by no block")
        words.name()
        nested = words.count(most=MAX_BLOCKS) if kind == "nested_bottleneck_block" else 0
        self.activate(f"{key}.before")
        design: dict[str, Any] = {"inner": self.convolution(f"{key}.first")}
        if kind == "gpool_block":
            design["pooled"] = self.pooled(f"{key}.pooled")
        if nested:
            design["blocks"] = self.blocks(key, nested, may_nest=False)
        self.activate(f"{key}.between")
        self.convolution(f"{key}.second")
        return design

    def policy_head(self) -> dict[str, int]:
        """Of several policies, the first is the one for the next move."""
        self._words.name()
        widths = {"policy": self.convolution("policy.first"), "pooled": self.pooled("policy.pooled"), "passing": 0}
        self.activate("policy.between")
        self.convolution("policy.points", kept=1)
        if self._version >= HAS_OPTIONS:
            widths["passing"] = self.linear("policy.passing.0")
            self.activation()
        self.matrix(f"policy.passing.{2 if widths['passing'] else 0}", kept=1)
        return widths

    def value_head(self, lead_unit: float) -> dict[str, int]:
        """No game is void under superko. So P(win) - P(loss) is the tanh of half the difference of two logits."""
        self._words.name()
        widths = {"value": self.convolution("outcome.first")}
        self.activate("outcome.between")
        widths["summary"] = self.linear("outcome.summary.0")
        self.activation()
        if self.linear("outcome.value") <= LOSS or self.linear("outcome.margin") <= LEAD:
            raise self._words.damaged("has too few outputs")
        for part in ("weight", "bias"):
            logits, scores = self.weights[f"outcome.value.{part}"], self.weights[f"outcome.margin.{part}"]
            self.weights[f"outcome.value.{part}"] = (logits[[WIN]] - logits[[LOSS]]) / 2
            self.weights[f"outcome.margin.{part}"] = scores[[LEAD]] * (lead_unit / MARGIN_UNIT)
        self.convolution("outcome.ownership")
        return widths


def _skip_options(words: _Words, count: int) -> None:
    if any([words.count(0) for _ in range(count)]):  # noqa: C419
        raise BadFile("needs more than the board as input, as the human-style networks do, or uses a newer option")


def read_katago(data: bytes) -> Contents:
    words = _Words(data)
    name, version = words.word(), words.count(0)
    if version not in VERSIONS:
        advice = "Take a g170 network or a later one" if version < VERSIONS[0] else "Take an earlier network"
        known = f"{VERSIONS[0]} to {VERSIONS[-1]}"
        raise BadFile(f"has version {version} of KataGo's format, and surefoot reads versions {known}. {advice}")
    if (inputs := (words.count(), words.count())) != (PLANES, GLOBALS):
        raise BadFile(f"takes {inputs[0]} planes and {inputs[1]} numbers, not KataGo's {PLANES} and {GLOBALS}")
    lead_unit = [words.number() for _ in range(7)][LEAD_MULTIPLIER] if version >= HAS_MULTIPLIERS else MARGIN_UNIT
    _skip_options(words, 8 * (version >= HAS_OPTIONS))

    words.name()
    blocks, *_ = words.count(most=MAX_BLOCKS), *(words.count(0) for _ in range(5))
    _skip_options(words, 6 * (version >= HAS_OPTIONS))
    reader = _Reader(words, version)
    channels = reader.convolution("trunk.planes")
    reader.matrix("trunk.globals")
    design: dict[str, Any] = {"family": "katago", "blocks": reader.blocks("trunk", blocks, may_nest=True)}
    reader.activate("trunk.after")
    design["heads"] = reader.policy_head() | reader.value_head(lead_unit)
    words.require_end()
    design |= {"activation": reader.activations.pop(), "kernel": reader.weights["trunk.planes.weight"].shape[2]}
    return Contents(f"KataGo's {name[:80]}", blocks, channels, design, reader.weights)
