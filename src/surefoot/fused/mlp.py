"""A policy's layers, forward and backward, on a tile of rows that stays in the cache.

Layer i reads `values[source]` and writes `values[i + 1]`; `values[0]` is the observation. Every input row ends with a
1 and every weight matrix with the bias, so one product gives a layer's outputs and another both of its gradients.
"""

import itertools
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from surefoot.fused.compiling import entry, kernel
from surefoot.fused.matrices import ELU, LINEAR, RELU, SILU, TANH, activate, multiply, padded, product
from surefoot.policy.network import Backbone, Policy

TILE_ROWS = 96
MAX_PADDED_WEIGHTS = 2**23
"""Larger networks spend their time in matrix products on any path, and the copies here would take memory."""
ACTIVATIONS = {"tanh": TANH, "relu": RELU, "elu": ELU, "silu": SILU}
_LAYER = np.dtype([(name, np.int64) for name in ("source", "inputs", "outputs", "activation", "offset", "adds")])
"""`offset` is in the flat parameters. A layer `adds` to its source's delta if a later one has the same source."""


class Mlp(NamedTuple):
    layers: np.ndarray  # [L] of _LAYER
    actor: int  # How many are the actor's. The rest, if any, end in the value.
    forward: np.ndarray  # [L, inputs + 1, outputs]
    backward: np.ndarray  # [L, outputs, inputs]


class Tile(NamedTuple):
    """One thread's working memory."""

    values: np.ndarray  # [L + 1, TILE_ROWS, width]
    slopes: np.ndarray  # The derivative of the activation that made each value.
    deltas: np.ndarray  # The derivative of the loss by each value.


def offsets(policy: Policy) -> dict[Tensor, int]:
    """Where each parameter starts among the flat parameters."""
    sizes = [parameter.numel() for parameter in policy.parameters()]
    return dict(zip(policy.parameters(), itertools.accumulate(sizes, initial=0), strict=False))


def make_mlp(policy: Policy) -> Mlp:
    """Without weights yet: see `pack`."""
    rows: list[tuple[int, ...]] = []
    starts, hidden = offsets(policy), ACTIVATIONS[policy.spec.network.activation]

    def add(source: int, layer: nn.Linear, activation: int) -> int:
        rows.append((source, layer.in_features, layer.out_features, activation, starts[layer.weight], 0))
        return len(rows)

    def add_backbone(backbone: Backbone) -> int:
        source = 0
        for layer in (each for each in backbone.layers if isinstance(each, nn.Linear)):
            source = add(source, layer, hidden)
        return source

    features = add_backbone(policy.actor)
    actor = add(features, policy.head, LINEAR)
    if policy.spec.critic == "local":
        add(add_backbone(policy.critic) if isinstance(policy.critic, Backbone) else features, policy.value_head, LINEAR)
    layers = np.array(rows, _LAYER)
    layers["adds"][actor - 1] = policy.critic is None
    inputs, outputs = int(layers["inputs"].max()) + 1, int(layers["outputs"].max())
    return Mlp(layers, actor, padded(len(rows), inputs, outputs), padded(len(rows), outputs, inputs))


def make_tile(mlp: Mlp) -> Tile:
    width = int(max(mlp.layers["inputs"].max() + 1, mlp.layers["outputs"].max()))
    return Tile(*(padded(len(mlp.layers) + 1, TILE_ROWS, width) for _ in Tile._fields))


@entry
def pack(mlp: Mlp, flat: np.ndarray) -> None:
    """Take the weights from the flat parameters, where each layer has [outputs, inputs] and then its bias."""
    for i, layer in enumerate(mlp.layers):
        bias = layer.offset + layer.outputs * layer.inputs
        for o in range(layer.outputs):
            row = flat[layer.offset + o * layer.inputs :]
            for k in range(layer.inputs):
                mlp.forward[i, k, o] = mlp.backward[i, o, k] = row[k]
            mlp.forward[i, layer.inputs, o] = flat[bias + o]


@entry
def unpack(mlp: Mlp, gradient: np.ndarray, flat: np.ndarray) -> None:
    """The reverse of `pack`, for a `gradient` that is shaped like `mlp.forward`."""
    for i, layer in enumerate(mlp.layers):
        bias = layer.offset + layer.outputs * layer.inputs
        for o in range(layer.outputs):
            row = flat[layer.offset + o * layer.inputs :]
            for k in range(layer.inputs):
                row[k] = gradient[i, k, o]
            flat[bias + o] = gradient[i, layer.inputs, o]


@kernel
def forward(mlp: Mlp, tile: Tile, rows: int, depth: int) -> None:
    """Run the first `depth` layers on the observations in `tile.values[0]`."""
    for i in range(depth):
        layer = mlp.layers[i]
        x, y = tile.values[layer.source], tile.values[i + 1]
        for row in range(rows):
            x[row, layer.inputs] = 1
        product(y, x, mlp.forward[i], rows, layer.inputs + 1, layer.outputs, False)
        if layer.activation != LINEAR:
            activate(layer.activation, y, tile.slopes[i + 1], rows, layer.outputs)


@kernel
def backward(mlp: Mlp, tile: Tile, rows: int, gradient: np.ndarray, add: bool) -> None:
    """From the deltas of the actor's outputs and the value, write or `add` to `gradient`."""
    for i in range(len(mlp.layers) - 1, -1, -1):
        layer, delta = mlp.layers[i], tile.deltas[i + 1]
        if layer.activation != LINEAR:
            multiply(delta, tile.slopes[i + 1], rows, layer.outputs)
        product(gradient[i], tile.values[layer.source].T, delta, layer.inputs + 1, rows, layer.outputs, add)
        if layer.source:
            below = tile.deltas[layer.source]
            product(below, delta, mlp.backward[i], rows, layer.outputs, layer.inputs, layer.adds != 0)
