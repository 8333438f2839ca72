"""A recurrent layer over L steps of S agents. Rows are time-major, so B = L * S."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class Recurrence(NamedTuple):
    state: Tensor  # [S, state_size] before the first step
    acting: Tensor | None = None  # [L, S] memory advances only on these rows; None for one step of everyone
    ended: Tensor | None = None  # [L, S] memory is cleared after these rows


class Memory(nn.Module):
    def __init__(self, kind: str, inputs: int, size: int) -> None:
        super().__init__()
        self.cell = nn.GRUCell(inputs, size) if kind == "gru" else nn.LSTMCell(inputs, size)
        self.size = size
        self.state_size = size if kind == "gru" else 2 * size

    def _step(self, x: Tensor, state: Tensor) -> Tensor:
        if isinstance(self.cell, nn.GRUCell):
            return self.cell(x, state)
        return torch.cat(self.cell(x, state.chunk(2, 1)), 1)

    def forward(self, x: Tensor, recurrence: Recurrence) -> tuple[Tensor, Tensor]:
        """The outputs [B, size] for inputs [B, inputs], and the state after the last step."""
        state, acting, ended = recurrence
        outputs = []
        for t, row in enumerate([x] if acting is None else x.view(*acting.shape, -1)):
            advanced = self._step(row, state)
            outputs.append(advanced[:, : self.size])
            state = advanced if acting is None else torch.where(acting[t, :, None], advanced, state)
            if ended is not None:
                state = torch.where(ended[t, :, None], 0.0, state)
        return torch.cat(outputs), state
