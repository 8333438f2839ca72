"""KataGo's network (Wu 2019), with the outputs that search uses. Its normalisations are fixed scales and biases.

A design has the `activation`, the `kernel` of the first layer, the widths of the `heads`, and the `blocks`. Each block
has an `inner` width, and either a `pooled` width or `blocks` of its own.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from surefoot.policy.board import BoardSpec, GameNetwork, Prediction

PLANES, GLOBALS = 22, 19
MARGIN_UNIT = 20.0
"""Points."""
ACTIVATIONS = {"relu": nn.ReLU, "mish": nn.Mish}


def _convolution(inputs: int, outputs: int, kernel: int = 3) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)


def _size_offset(x: Tensor) -> float:
    """Pooled features are also given times this, so that one network serves boards of all sizes."""
    return (math.sqrt(int(x.shape[2]) * int(x.shape[3])) - 14) / 10


def _pool(x: Tensor) -> Tensor:
    mean = x.mean((2, 3))
    return torch.cat([mean, mean * _size_offset(x), x.amax((2, 3))], 1)


class Activate(nn.Module):
    def __init__(self, channels: int, activation: str) -> None:
        super().__init__()
        self.scale, self.bias = nn.Parameter(torch.ones(channels, 1, 1)), nn.Parameter(torch.zeros(channels, 1, 1))
        self.activation = ACTIVATIONS[activation](inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(torch.addcmul(self.bias, x, self.scale))


class Pooled(nn.Module):
    """A branch that sums up the whole board, as a bias for each channel."""

    def __init__(self, inputs: int, channels: int, outputs: int, kernel: int, activation: str) -> None:
        super().__init__()
        self.convolution, self.activate = _convolution(inputs, channels, kernel), Activate(channels, activation)
        self.to_bias = nn.Linear(3 * channels, outputs, bias=False)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The bias [B, C, 1, 1], and the features that it is made of."""
        features = _pool(self.activate(self.convolution(x)))
        return self.to_bias(features)[:, :, None, None], features


class Block(nn.Module):
    """Two 3x3 convolutions; or, as a nested bottleneck, two of 1x1 around further blocks."""

    def __init__(self, channels: int, design: dict[str, Any], activation: str) -> None:
        super().__init__()
        inner, kernel = design["inner"], 1 if "blocks" in design else 3
        self.before, self.first = Activate(channels, activation), _convolution(channels, inner, kernel)
        self.pooled = Pooled(channels, design["pooled"], inner, 3, activation) if design.get("pooled") else None
        self.blocks = nn.Sequential(*(Block(inner, each, activation) for each in design.get("blocks", [])))
        self.between, self.second = Activate(inner, activation), _convolution(inner, channels, kernel)

    def forward(self, x: Tensor) -> Tensor:
        active = self.before(x)
        inner = self.first(active)
        if self.pooled is not None:
            inner += self.pooled(active)[0]
        return self.second(self.between(self.blocks(inner))).add_(x)


class Trunk(nn.Module):
    def __init__(self, channels: int, design: dict[str, Any]) -> None:
        super().__init__()
        self.planes = _convolution(PLANES, channels, design["kernel"])
        self.globals = nn.Linear(GLOBALS, channels, bias=False)
        self.blocks = nn.Sequential(*(Block(channels, each, design["activation"]) for each in design["blocks"]))
        self.after = Activate(channels, design["activation"])

    def forward(self, planes: Tensor) -> Tensor:
        x = self.planes(planes[:, :PLANES]).add_(self.globals(planes[:, PLANES:, 0, 0])[:, :, None, None])
        return self.after(self.blocks(x))


class PolicyHead(nn.Module):
    def __init__(self, channels: int, widths: dict[str, int], activation: str) -> None:
        super().__init__()
        inner, pooled, hidden = widths["policy"], widths["pooled"], widths["passing"]
        self.first, self.pooled = _convolution(channels, inner, 1), Pooled(channels, pooled, inner, 1, activation)
        self.between, self.points = Activate(inner, activation), _convolution(inner, 1, 1)
        layers = [nn.Linear(3 * pooled, hidden), ACTIVATIONS[activation]()] if hidden else []
        self.passing = nn.Sequential(*layers, nn.Linear(hidden or 3 * pooled, 1, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        bias, features = self.pooled(x)
        return torch.cat([self.points(self.between(self.first(x) + bias)).flatten(1), self.passing(features)], 1)


class ValueHead(nn.Module):
    def __init__(self, channels: int, widths: dict[str, int], activation: str) -> None:
        super().__init__()
        inner, hidden = widths["value"], widths["summary"]
        self.first, self.between = _convolution(channels, inner, 1), Activate(inner, activation)
        self.summary = nn.Sequential(nn.Linear(3 * inner, hidden), ACTIVATIONS[activation]())
        self.value, self.margin, self.ownership = nn.Linear(hidden, 1), nn.Linear(hidden, 1), _convolution(inner, 1, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        local = self.between(self.first(x))
        mean, offset = local.mean((2, 3)), _size_offset(local)
        summary = self.summary(torch.cat([mean, mean * offset, mean * (offset**2 - 0.1)], 1))
        return self.value(summary)[:, 0], self.ownership(local).flatten(1), MARGIN_UNIT * self.margin(summary)[:, 0]


class KataGoNetwork(GameNetwork):
    def __init__(self, spec: BoardSpec) -> None:
        super().__init__(spec)
        assert spec.design is not None
        self.trunk = Trunk(spec.channels, spec.design)
        self.policy = PolicyHead(spec.channels, spec.design["heads"], spec.design["activation"])
        self.outcome = ValueHead(spec.channels, spec.design["heads"], spec.design["activation"])

    def heads(self, features: Tensor, planes: Tensor) -> Prediction:
        return Prediction(self.policy(features), *self.outcome(features))
