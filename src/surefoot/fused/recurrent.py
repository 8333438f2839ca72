"""An LSTM or a GRU over a batch of sequences, as one torch operation. `policy/memory.py` defines what it computes.

A step is one product of [state | input | 1] with all the weights, and one pass over four blocks of gates. Each block
is padded to whole vectors. A GRU's blocks are its two gates, then the input's and the state's part of its candidate.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from surefoot.fused.compiling import entry, inlined, kernel, lesser, share_out
from surefoot.fused.lanes import store
from surefoot.fused.matrices import BLOCK_ROWS, LINEAR, NARROW, load, padded, product, sigmoid, tanh
from surefoot.policy.memory import Recurrence

TILE_ROWS = 132


class Sequences(NamedTuple):
    """Rows are time-major, B = L * S. H is the padded size."""

    is_lstm: bool
    acting: np.ndarray  # [L, S]
    ended: np.ndarray  # [L, S]
    joined: np.ndarray  # [B + spare, H + inputs + 1] what each step multiplies
    gates: np.ndarray  # [B + spare, 4 H] after their activations; going backward, the derivatives before them
    cells: np.ndarray  # [B, H] an LSTM's, before each step
    outputs: np.ndarray  # [B, H]; going backward, the loss's derivative by them
    state: np.ndarray  # [S, 2 H] the output and the cell that are carried on; going backward, their derivatives


@inlined
def _blocks(gates: np.ndarray, row: int, j: int, size: int) -> tuple[Any, Any, Any, Any]:
    return (
        load(gates, row, j),
        load(gates, row, j + size),
        load(gates, row, j + 2 * size),
        load(gates, row, j + 3 * size),
    )


@inlined
def _store_blocks(gates: np.ndarray, row: int, j: int, size: int, blocks: tuple[Any, Any, Any, Any]) -> None:
    store(gates, row, j, blocks[0])
    store(gates, row, j + size, blocks[1])
    store(gates, row, j + 2 * size, blocks[2])
    store(gates, row, j + 3 * size, blocks[3])


@kernel
def _step(s: Sequences, sums: np.ndarray, own: int, row: int, agent: int, acts: bool) -> None:
    size = s.outputs.shape[1]
    for j in range(0, size, NARROW):
        first, second, third, fourth = _blocks(sums, own, j, size)
        first, second, cell = sigmoid(first), sigmoid(second), load(s.state, agent, size + j)
        if s.is_lstm:
            store(s.cells, row, j, cell)
            third, fourth = tanh(third), sigmoid(fourth)
            cell = second * cell + first * third
            output = fourth * tanh(cell)
        else:
            third = tanh(third + first * fourth)
            output = third + second * (load(s.state, agent, j) - third)
        _store_blocks(s.gates, row, j, size, (first, second, third, fourth))
        store(s.outputs, row, j, output)
        if acts:
            store(s.state, agent, j, output)
            store(s.state, agent, size + j, cell)


@kernel
def _step_back(s: Sequences, row: int, agent: int, acts: bool) -> None:
    """An agent that does not act hands its state on as it is, and so its derivative goes back as it is."""
    size, taken = s.outputs.shape[1], np.float32(acts)
    for j in range(0, size, NARROW):
        first, second, third, fourth = _blocks(s.gates, row, j, size)
        by_state, by_cell = load(s.state, agent, j), load(s.state, agent, size + j)
        by_output = load(s.outputs, row, j) + taken * by_state
        by_state = by_state - taken * by_state
        if s.is_lstm:
            before = load(s.cells, row, j)
            squashed = tanh(second * before + first * third)
            by_new = taken * by_cell + by_output * fourth * (1 - squashed * squashed)
            store(s.state, agent, size + j, by_cell - taken * by_cell + by_new * second)
            by_first, by_second = by_new * third, by_new * before
            by_third = by_new * first * (1 - third * third)
            by_fourth = by_output * squashed * fourth * (1 - fourth)
        else:
            by_third = by_output * (1 - second) * (1 - third * third)
            by_first, by_second = by_third * fourth, by_output * (load(s.joined, row, j) - third)
            by_fourth = by_third * first
            by_state = by_state + by_output * second
        by_first, by_second = by_first * first * (1 - first), by_second * second * (1 - second)
        _store_blocks(s.gates, row, j, size, (by_first, by_second, by_third, by_fourth))
        store(s.state, agent, j, by_state)


@inlined
def _clear(state: np.ndarray, agent: int) -> None:
    for j in range(state.shape[1]):
        state[agent, j] = 0


@entry
def _forward(s: Sequences, weights: np.ndarray, sums: np.ndarray, start: int, stop: int) -> None:
    (length, agents), size = s.acting.shape, s.outputs.shape[1]
    for first in range(start, stop, TILE_ROWS):
        count = lesser(TILE_ROWS, stop - first)
        for t in range(length):
            for agent in range(first, first + count):
                for j in range(0, size, NARROW):
                    store(s.joined, t * agents + agent, j, load(s.state, agent, j))
            product(sums, s.joined[t * agents + first :], weights, count, len(weights), 4 * size, LINEAR, sums, False)
            for agent in range(first, first + count):
                _step(s, sums, agent - first, t * agents + agent, agent, s.acting[t, agent])
                if s.ended[t, agent]:
                    _clear(s.state, agent)


@entry
def _backward(s: Sequences, recurrent: np.ndarray, sums: np.ndarray, start: int, stop: int) -> None:
    (length, agents), size = s.acting.shape, s.outputs.shape[1]
    for first in range(start, stop, TILE_ROWS):
        count = lesser(TILE_ROWS, stop - first)
        for t in range(length - 1, -1, -1):
            for agent in range(first, first + count):
                if s.ended[t, agent]:
                    _clear(s.state, agent)
                _step_back(s, t * agents + agent, agent, s.acting[t, agent])
            product(sums, s.gates[t * agents + first :], recurrent, count, 4 * size, size, LINEAR, sums, False)
            for agent in range(first, first + count):
                for j in range(0, size, NARROW):
                    store(s.state, agent, j, load(s.state, agent, j) + load(sums, agent - first, j))


def _as_factor(weights: Tensor) -> np.ndarray:
    """With the room and the row length that `product` wants."""
    factor = padded(*weights.shape)[: len(weights)]
    factor[:, : weights.shape[1]] = weights.detach().numpy()
    return factor


def _run(work: Any, s: Sequences, factor: np.ndarray, threads: int) -> None:
    def part(_: int, start: int, stop: int) -> None:
        work(s, factor, np.empty((TILE_ROWS, factor.shape[1]), np.float32), start, stop)

    share_out(part, s.acting.shape[1], len(s.acting) * factor.size, threads)


class _Recurrent(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, factor: np.ndarray, s: Sequences, threads: int) -> Tensor:
        size = s.outputs.shape[1]
        s.joined[: len(x), size:-1], s.joined[:, -1] = x.detach().numpy(), 1
        _run(_forward, s, factor, threads)
        ctx.sequences, ctx.threads = s._replace(outputs=None), threads  # type: ignore[arg-type]
        ctx.save_for_backward(weights)
        return torch.from_numpy(s.outputs)

    @staticmethod
    def backward(ctx: Any, by_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (weights,), (rows, size) = ctx.saved_tensors, by_outputs.shape
        s = ctx.sequences._replace(outputs=by_outputs.contiguous().numpy(), state=np.zeros_like(ctx.sequences.state))
        del ctx.sequences  # Its gates are overwritten, so it cannot serve twice.
        _run(_backward, s, _as_factor(weights[:size].T), ctx.threads)
        by_gates, joined = torch.from_numpy(s.gates[:rows]), torch.from_numpy(s.joined[:rows])
        by_input = by_gates @ weights[size:-1].T if ctx.needs_input_grad[0] else None
        return by_input, joined.T @ by_gates, None, None, None


def _weights(cell: nn.RNNCellBase, spare: int) -> Tensor:
    """[H + inputs + 1, 4 H], for a size of H less `spare`."""
    by_state = torch.cat([functional.pad(cell.weight_hh, (0, spare)), cell.bias_hh[:, None]], 1)
    by_input = torch.cat([cell.weight_ih, cell.bias_ih[:, None]], 1)
    by_state, by_input = (each.unflatten(0, (-1, cell.hidden_size)) for each in (by_state, by_input))
    if isinstance(cell, nn.GRUCell):
        by_state = torch.cat([by_state[:2], torch.zeros_like(by_state[:1]), by_state[2:]])
        by_input = torch.cat([by_input, torch.zeros_like(by_input[:1])])
    blocks = torch.cat([by_state[..., :-1], by_input[..., :-1], by_state[..., -1:] + by_input[..., -1:]], 2)
    return functional.pad(blocks, (0, 0, 0, spare)).flatten(0, 1).T


def recur(
    cell: nn.RNNCellBase, x: Tensor, recurrence: Recurrence, threads: int, packed: dict[Any, Any] | None = None
) -> tuple[Tensor, Tensor]:
    """The outputs [B, size], and the state after the last step, which has no gradient."""
    (state, acting, ended), size, is_lstm = recurrence, cell.hidden_size, isinstance(cell, nn.LSTMCell)
    if acting is None or ended is None:
        acting, ended = torch.ones(1, len(x), dtype=torch.bool), torch.zeros(1, len(x), dtype=torch.bool)
    wide = size + -size % NARROW
    carried = np.zeros((len(state), 2, wide), np.float32)
    carried[:, : 1 + is_lstm, :size] = state.detach().numpy().reshape(len(state), 1 + is_lstm, size)

    def room(columns: int, spare: int = 0) -> np.ndarray:
        array = torch.empty(len(x) + spare, columns).numpy()
        array[len(x) :] = 0
        return array

    flags = (acting.contiguous().numpy(), ended.contiguous().numpy())
    arrays = (room(wide + x.shape[1] + 1, BLOCK_ROWS), room(4 * wide, BLOCK_ROWS), room(wide), room(wide))
    sequences = Sequences(is_lstm, *flags, *arrays, carried.reshape(len(state), 2 * wide))
    packed = {} if packed is None else packed
    if cell not in packed:
        weights = _weights(cell, wide - size)
        packed[cell] = weights, _as_factor(weights)
    outputs = _Recurrent.apply(x, *packed[cell], sequences, threads)
    return outputs[:, :size], torch.from_numpy(carried[:, : 1 + is_lstm, :size]).flatten(1)
