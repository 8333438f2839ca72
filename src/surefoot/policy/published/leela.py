"""AlphaGo Zero's network, as Leela Zero and ELF OpenGo have it. Each normalisation is folded into its convolution.

A design has the `size` of the board, the `hidden` width of the value's head, and whether that value is `for_black`.
"""

import torch
from torch import Tensor, nn

from surefoot.policy.board import Block, BoardSpec, GameNetwork, Prediction

PLANES = 18
BLACK_TO_MOVE, WHITE_TO_MOVE = 16, 17


class LeelaNetwork(GameNetwork):
    knows_ownership = False

    def __init__(self, spec: BoardSpec) -> None:
        super().__init__(spec)
        assert spec.design is not None
        channels, points, hidden = spec.channels, spec.design["size"] ** 2, spec.design["hidden"]
        blocks = (Block(channels, spec.blocks, pools=False) for _ in range(spec.blocks))
        self.trunk = nn.Sequential(nn.Conv2d(PLANES, channels, 3, padding=1), nn.ReLU(inplace=True), *blocks)
        self.policy = nn.Sequential(
            nn.Conv2d(channels, 2, 1), nn.ReLU(), nn.Flatten(), nn.Linear(2 * points, points + 1)
        )
        self.value = nn.Sequential(
            nn.Conv2d(channels, 1, 1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(points, hidden),
            nn.ReLU(),
            nn.Linear(hidden, 1),
        )
        self._for_black = spec.design["for_black"]

    def heads(self, features: Tensor, planes: Tensor) -> Prediction:
        value = self.value(features)[:, 0]
        if self._for_black:
            value = value * (planes[:, BLACK_TO_MOVE, 0, 0] - planes[:, WHITE_TO_MOVE, 0, 0])
        return Prediction(self.policy(features), value, torch.zeros_like(features[:, 0]).flatten(1))
