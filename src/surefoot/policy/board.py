"""The residual policy and value network of a `Game`.

It has no batch normalisation, so it is the same in training and in play, at any batch size. Each block starts as the
identity instead (Fixup, Zhang et al. 2019). Every other block also sees the mean of the whole board (Wu 2019).
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from surefoot.policy.size import COPIES_TO_PLAY, require_room

SIZE_SETTINGS = "network.blocks or network.channels"
SUMMARY_WIDTH, FLATTENED_CHANNELS = 64, 8


@dataclass(frozen=True)
class BoardSpec:
    planes: int
    height: int
    width: int
    actions: int
    actions_are_points: bool
    blocks: int
    channels: int
    design: dict[str, Any] | None = None
    """Of a network that another program has published."""

    @property
    def family(self) -> str | None:
        return self.design["family"] if self.design else None

    @property
    def weights(self) -> int:
        """Roughly how many there are."""
        flattened = 0 if self.actions_are_points else FLATTENED_CHANNELS * self.height * self.width + self.actions
        return 9 * self.channels * (self.planes + 2 * self.blocks * self.channels) + SUMMARY_WIDTH * flattened


class Prediction(NamedTuple):
    """For the player to move, in float32. The tanh of `value` or of `ownership` is the expected result."""

    logits: Tensor
    """[B, A]"""
    value: Tensor
    """[B]"""
    ownership: Tensor
    """[B, H x W]"""
    margin: Tensor | None = None
    """[B] the expected lead in points"""


def fastest_precision(device: str) -> str:
    """bfloat16 only where the hardware computes in it: emulated, it is slower than float32."""
    if device.startswith("cuda"):
        native = torch.cuda.is_available() and torch.cuda.get_device_capability()[0] >= 8
    else:
        # A private name, which any release may drop. torch 2.6 has no public one.
        native = device == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return "bfloat16" if native else "float32"


def _convolution(inputs: int, outputs: int, gain: float) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 3, padding=1)
    nn.init.normal_(layer.weight, std=gain * (2 / (9 * inputs)) ** 0.5)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


class Block(nn.Module):
    def __init__(self, channels: int, depth: int, pools: bool) -> None:
        super().__init__()
        self.first, self.second = _convolution(channels, channels, depth**-0.5), _convolution(channels, channels, 0)
        self.pooled = nn.Linear(channels, channels, bias=False) if pools else None

    def forward(self, x: Tensor) -> Tensor:
        inner = self.first(x)
        if self.pooled is not None:
            inner += self.pooled(x.mean((2, 3)))[:, :, None, None]
        return self.second(inner.relu_()).add_(x).relu_()


class GameNetwork(nn.Module):
    """A trunk, which may run in half precision, and heads. They stay in float32: search compares close values."""

    trunk: nn.Module
    knows_ownership = True

    def __init__(self, spec: BoardSpec) -> None:
        super().__init__()
        require_room(spec.weights, COPIES_TO_PLAY, SIZE_SETTINGS)
        self.spec = spec

    def forward(self, planes: Tensor) -> Prediction:
        """`planes` is [B, P, H, W]."""
        features = self.trunk(planes.contiguous(memory_format=torch.channels_last))
        with torch.autocast(planes.device.type, enabled=False):
            return self.heads(features.float(), planes)

    def heads(self, features: Tensor, planes: Tensor) -> Prediction:
        """From [B, C, H, W]."""
        raise NotImplementedError


class BoardNetwork(GameNetwork):
    """Where actions are points, no weight depends on the board's size."""

    def __init__(self, spec: BoardSpec) -> None:
        super().__init__(spec)
        channels, points = spec.channels, spec.height * spec.width
        blocks = (Block(channels, spec.blocks, pools=index % 2 == 1) for index in range(spec.blocks))
        self.trunk = nn.Sequential(_convolution(spec.planes, channels, 1), nn.ReLU(inplace=True), *blocks)
        by_points = spec.actions_are_points
        self.each_point = nn.Linear(channels, 2 if by_points else 1 + FLATTENED_CHANNELS)
        self.summary = nn.Linear(channels + (2 if by_points else FLATTENED_CHANNELS * points), SUMMARY_WIDTH)
        self.whole_board = nn.Linear(SUMMARY_WIDTH, 1 + spec.actions - by_points * points)

    def heads(self, features: Tensor, planes: Tensor) -> Prediction:
        features = features.permute(0, 2, 3, 1).flatten(1, 2)
        local = self.each_point(features)
        ownership, by_points = local[..., 0], self.spec.actions_are_points
        if by_points:  # The expected lead in area, and how good the best point looks.
            seen = torch.stack([4 * ownership.tanh().mean(1), local[..., 1].amax(1) / 4], 1)
        else:
            seen = local[..., 1:].relu().flatten(1)
        overall = self.whole_board(self.summary(torch.cat([features.mean(1), seen], 1)).relu())
        logits = torch.cat([local[..., 1], overall[:, 1:]], 1) if by_points else overall[:, 1:]
        return Prediction(logits, overall[:, 0], ownership)
