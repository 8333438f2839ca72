"""Linear layers, forward and backward, on a tile of rows that stays in the cache.

Layer i reads `values[source]` and writes `values[i + 1]`; `values[0]` is the observation. Every input row ends with a
1 and every weight matrix with the bias, so one product gives a layer's outputs and another both of its gradients.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from surefoot.fused.compiling import entry, inlined, kernel, lesser
from surefoot.fused.lanes import lane_of, multiply_add, zero
from surefoot.fused.matrices import (
    ELU,
    LINEAR,
    NARROW,
    RELU,
    SILU,
    TANH,
    activate,
    dot,
    finish,
    keeps_slopes,
    load,
    number,
    padded,
    product,
    way_back,
)
from surefoot.policy.network import Backbone, Policy

TILE_ROWS = 96
THIN = 4
"""With no more outputs than this, most lanes of a product would be empty. So the lanes run along the inputs."""
MAX_PADDED_WEIGHTS = 2**23
"""Larger networks spend their time in matrix products on any path, and the copies here would take memory."""
ACTIVATIONS = {"tanh": TANH, "relu": RELU, "elu": ELU, "silu": SILU}
_LAYER = np.dtype([(name, np.int64) for name in ("source", "inputs", "outputs", "activation", "offset", "below")])
"""`offset` is in the flat parameters. `below` says what the layer does with the delta of its source."""
IGNORES, WRITES, ADDS = range(3)


class Mlp(NamedTuple):
    layers: np.ndarray  # [L] of _LAYER
    actor: int  # How many are the actor's. The rest, if any, end in the value.
    forward: np.ndarray  # [L, inputs + 1, outputs]
    backward: np.ndarray  # [L, outputs, inputs]


class Tile(NamedTuple):
    """One thread's working memory."""

    values: np.ndarray  # [L + 1 or more, rows, width]
    slopes: np.ndarray  # The derivative of the activation that made each value, if that `keeps_slopes`.
    deltas: np.ndarray  # The derivative of the loss by each value, before its activation.


def offsets(module: nn.Module) -> dict[Tensor, int]:
    """Where each parameter starts among the flat parameters."""
    sizes = [parameter.numel() for parameter in module.parameters()]
    return dict(zip(module.parameters(), itertools.accumulate(sizes, initial=0), strict=False))


def flat_weights(parameters: Iterable[Tensor]) -> np.ndarray:
    return np.concatenate([parameter.detach().numpy() for parameter in parameters], axis=None)


class Wiring:
    """Lists some of a policy's layers in the order in which they run. Each method gives the index of its output."""

    def __init__(self, policy: Policy) -> None:
        self._rows: list[tuple[int, ...]] = []
        self._starts, self._hidden = offsets(policy), ACTIVATIONS[policy.spec.network.activation]

    def add(self, source: int, layer: Any, activation: int = LINEAR) -> int:
        self._rows.append((source, layer.in_features, layer.out_features, activation, self._starts[layer.weight], 0))
        return len(self._rows)

    def add_hidden(self, source: int, layers: nn.Module) -> int:
        for layer in (each for each in layers.children() if isinstance(each, nn.Linear)):
            source = self.add(source, layer, self._hidden)
        return source

    def mlp(self, actor: int = 0, data: Sequence[int] = (0,)) -> Mlp:
        """Without weights yet: see `pack`. The sources in `data` need no delta."""
        layers = np.array(self._rows, _LAYER)
        for i, source in enumerate(layers["source"]):
            layers["below"][i] = IGNORES if source in data else ADDS if source in layers["source"][i + 1 :] else WRITES
        inputs, outputs = int(layers["inputs"].max()) + 1, int(layers["outputs"].max())
        return Mlp(layers, actor, padded(len(layers), inputs, outputs), padded(len(layers), outputs, inputs))


def make_mlp(policy: Policy) -> Mlp:
    wiring = Wiring(policy)
    features = wiring.add_hidden(0, policy.actor.layers)
    actor = wiring.add(features, policy.head)
    if isinstance(policy.critic, Backbone):
        features = wiring.add_hidden(0, policy.critic.layers)
    if policy.spec.critic == "local":
        wiring.add(features, policy.value_head)
    return wiring.mlp(actor)


def make_tile(mlp: Mlp, rows: int = TILE_ROWS) -> Tile:
    width = int(max(mlp.layers["inputs"].max() + 1, mlp.layers["outputs"].max()))
    count = 1 + max(len(mlp.layers), int(mlp.layers["source"].max()))
    return Tile(*(padded(count, rows, width) for _ in Tile._fields))


def multiply_adds(mlp: Mlp) -> int:
    """Of one row's way forward."""
    return int(mlp.layers["inputs"] @ mlp.layers["outputs"])


@inlined
def parameters_of(flat: np.ndarray, offset: int, inputs: int, outputs: int) -> tuple[Any, Any]:
    """A layer's weights [outputs, inputs] and its bias, among the flat parameters."""
    bias = offset + outputs * inputs
    return flat[offset:bias].reshape(outputs, inputs), flat[bias : bias + outputs]


@inlined
def _copy(target: np.ndarray, source: np.ndarray) -> None:
    for j in range(len(source)):
        target[j] = source[j]


@entry
def pack(mlp: Mlp, flat: np.ndarray) -> None:
    """Take the weights from the flat parameters."""
    for i, layer in enumerate(mlp.layers):
        weights, bias = parameters_of(flat, layer.offset, layer.inputs, layer.outputs)
        for o in range(layer.outputs):
            _copy(mlp.backward[i, o], weights[o])
        for k in range(layer.inputs):
            _copy(mlp.forward[i, k], weights[:, k])
        _copy(mlp.forward[i, layer.inputs], bias)


@entry
def unpack(mlp: Mlp, gradient: np.ndarray, flat: np.ndarray) -> None:
    """The reverse of `pack`, for a `gradient` that is shaped like `mlp.forward`."""
    for i, layer in enumerate(mlp.layers):
        weights, bias = parameters_of(flat, layer.offset, layer.inputs, layer.outputs)
        for o in range(layer.outputs):
            _copy(weights[o], gradient[i, : layer.inputs, o])
        _copy(bias, gradient[i, layer.inputs, : layer.outputs])


@kernel
def forward(mlp: Mlp, tile: Tile, rows: int, start: int, stop: int) -> None:
    """Run the layers from `start` up to `stop`."""
    for i in range(start, stop):
        layer = mlp.layers[i]
        x, y, slopes = tile.values[layer.source], tile.values[i + 1], tile.slopes[i + 1]
        if _is_thin(layer):
            _thin_forward(y, x, mlp.backward[i], mlp.forward[i, layer.inputs], rows, layer.inputs, layer.outputs)
            continue
        _end_with_ones(x, rows, layer.inputs)
        sums = slopes if keeps_slopes(layer.activation) else y
        product(sums, x, mlp.forward[i], rows, layer.inputs + 1, layer.outputs, layer.activation, y, False)
        if keeps_slopes(layer.activation):
            activate(layer.activation, y, slopes, rows, layer.outputs)


@kernel
def backward(mlp: Mlp, tile: Tile, rows: int, start: int, stop: int, gradient: np.ndarray) -> None:
    """Take the deltas of those layers down to their sources, and add to `gradient`."""
    for i in range(stop - 1, start - 1, -1):
        layer, delta = mlp.layers[i], tile.deltas[i + 1]
        if _is_thin(layer):
            _thin_backward(mlp, tile, rows, i, gradient[i])
            continue
        x, below = tile.values[layer.source], tile.deltas[layer.source]
        product(gradient[i], x.T, delta, layer.inputs + 1, rows, layer.outputs, LINEAR, x, True)
        if layer.below != IGNORES:
            then, gate = gate_of(mlp, tile, layer.source)
            product(below, delta, mlp.backward[i], rows, layer.outputs, layer.inputs, then, gate, layer.below == ADDS)


@inlined
def gate_of(mlp: Mlp, tile: Tile, source: int) -> tuple[int, np.ndarray]:
    """What `finish` needs to take a delta back through the activation, if any, that made `values[source]`."""
    activation = mlp.layers[source - 1].activation if 0 < source <= len(mlp.layers) else LINEAR
    return way_back(activation), tile.slopes[source] if keeps_slopes(activation) else tile.values[source]


@inlined
def _is_thin(layer: Any) -> bool:
    return layer.outputs <= THIN and layer.activation == LINEAR


@inlined
def _end_with_ones(x: np.ndarray, rows: int, inputs: int) -> None:
    for row in range(rows):
        x[row, inputs] = 1


@inlined
def _thin_forward(
    y: np.ndarray, x: np.ndarray, weights: np.ndarray, bias: np.ndarray, rows: int, inputs: int, outputs: int
) -> None:
    for o in range(outputs):
        for row in range(rows):
            y[row, o] = dot(x, row, weights, o, 0, inputs) + bias[o]


@inlined
def _thin_backward(mlp: Mlp, tile: Tile, rows: int, i: int, gradient: np.ndarray) -> None:
    layer, delta = mlp.layers[i], tile.deltas[i + 1]
    x, below = tile.values[layer.source], tile.deltas[layer.source]
    then, gate = gate_of(mlp, tile, layer.source)
    for o in range(layer.outputs):
        adds = o > 0 or layer.below == ADDS
        for k in range(0, layer.inputs, NARROW):
            weights = load(mlp.backward[i], o, k)
            summed = zero(weights)
            for row in range(rows):
                summed = multiply_add(number(delta, row, o), load(x, row, k), summed)
                finish(below, row, k, number(delta, row, o) * weights, then, gate, adds)
            for j in range(lesser(NARROW, layer.inputs - k)):
                gradient[k + j, o] += lane_of(summed, j)
        by_bias = np.float32(0)
        for row in range(rows):
            by_bias += number(delta, row, o)
        gradient[layer.inputs, o] += by_bias
