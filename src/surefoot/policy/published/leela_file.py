"""Leela Zero's text format: a version, then one array a line. Version 2 is ELF OpenGo's weights, converted."""

import math

import numpy as np

from surefoot.policy.published.contents import MAX_BLOCKS, BadFile, Contents, inverse_deviation, numbers
from surefoot.policy.published.leela import PLANES

VERSIONS = {1: "Leela Zero", 2: "ELF OpenGo"}
EPSILON = 1e-5
LINES_IN_A_BLOCK, OTHER_LINES = 8, 18


class _Lines:
    def __init__(self, lines: list[tuple[int, bytes]]) -> None:
        self._lines = iter(lines)
        self.weights: dict[str, np.ndarray] = {}

    def _take(self, *shape: int) -> np.ndarray:
        number, line = next(self._lines)
        self._where = f"line {number}"
        found = numbers(line, self._where)
        if found.size != math.prod(shape):
            raise BadFile(
                f"is damaged or cut short: line {number} has {found.size:,} numbers, not {math.prod(shape):,}"
            )
        return found.reshape(shape)

    def convolution(self, key: str, inputs: int, outputs: int, kernel: int) -> None:
        weight = self._take(outputs, inputs, kernel, kernel)
        bias, mean, variance = (self._take(outputs) for _ in range(3))
        scale = inverse_deviation(variance, EPSILON, self._where)
        self.weights |= {f"{key}.weight": weight * scale[:, None, None, None], f"{key}.bias": (bias - mean) * scale}

    def linear(self, key: str, inputs: int, outputs: int) -> None:
        self.weights |= {f"{key}.weight": self._take(outputs, inputs), f"{key}.bias": self._take(outputs)}


def read_leela(data: bytes) -> Contents:
    first, *lines = [(number, line) for number, line in enumerate(data.splitlines(), 1) if line.strip()]
    if (version := int(first[1])) not in VERSIONS:
        raise BadFile(f"has version {version} of Leela Zero's format, and surefoot reads versions 1 and 2")
    blocks, extra = divmod(len(lines) - OTHER_LINES, LINES_IN_A_BLOCK)
    if extra or not 0 <= blocks <= MAX_BLOCKS:
        raise BadFile(f"is damaged or cut short: {len(lines)} lines of weights make no whole network")
    channels, actions, hidden = (len(lines[index][1].split()) for index in (1, -9, -3))
    size = math.isqrt(actions - 1)
    reader = _Lines(lines)
    reader.convolution("trunk.0", PLANES, channels, 3)
    for block in range(blocks):
        for layer in ("first", "second"):
            reader.convolution(f"trunk.{block + 2}.{layer}", channels, channels, 3)
    reader.convolution("policy.0", channels, 2, 1)
    reader.linear("policy.3", 2 * size**2, size**2 + 1)
    reader.convolution("value.0", channels, 1, 1)
    reader.linear("value.3", size**2, hidden)
    reader.linear("value.5", hidden, 1)
    design = {"family": "leela", "size": size, "hidden": hidden, "for_black": version == 2}
    return Contents(f"a network of {VERSIONS[version]}", blocks, channels, design, reader.weights)
