"""A policy's actor as a module of plain tensors, in the two shapes that it is exported in: ours, and Unity's.

Each graph also says what its outputs should be, worked out by the policy's own code, for the check in `export`.
"""

from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from surefoot.envs.spaces import VECTOR, Leaf, ObservationLayout, Route, leaf_name
from surefoot.errors import UsageError
from surefoot.policy.actions import MASKED
from surefoot.policy.board import GameNetwork
from surefoot.policy.encoding.parts import parts_of
from surefoot.policy.encoding.vision import has_channels_last
from surefoot.policy.memory import Recurrence
from surefoot.policy.network import Inputs, Policy

UNITY_MODEL_VERSION = 3
_OPEN_INTERVAL = (1e-20, 1 - 1e-7)  # A uniform draw of exactly 0 or 1 would make the Gumbel noise infinite.


class Case(NamedTuple):
    """A batch of B situations, as the policy gets them."""

    leaves: dict[Route, Tensor]  # [B, *shape] each
    mask: Tensor  # [B, full_mask_size] if the policy's masks force bits, else [B, mask_size]
    memory: Tensor  # [B, memory_size]


class Decision(NamedTuple):
    """Actions are [B, size], as `ActionLayout` arranges them and scaled for the env."""

    greedy: Tensor
    sampled: Tensor
    scores: Tensor
    memory: Tensor | None


def _columns(leaf: Leaf, value: Tensor) -> list[Tensor]:
    flat = value.reshape(-1, int(np.prod(leaf.shape)))
    if not isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        return [flat.float()]
    counts = np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec).tolist()
    starts = np.ravel(leaf.start).tolist()
    return [(flat[:, i : i + 1] == torch.arange(starts[i], starts[i] + n)).float() for i, n in enumerate(counts)]


class Graph(nn.Module):
    """A subclass names the inputs and the outputs. `forward` takes the values of `inputs`, in order."""

    opset: int

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy
        self.seen, self.acted = policy.observation_layout, policy.actions.layout
        self.memory_size, self.masked = policy.actor.memory_size, policy.spec.masked
        self.forces_bits = self.masked and policy.spec.forces_bits

    def inputs(self, case: Case) -> dict[str, Tensor]:
        raise NotImplementedError

    def outputs(self, decision: Decision) -> dict[str, Tensor]:
        raise NotImplementedError

    def decide(self, leaves: dict[Route, Tensor], mask: Tensor | None, memory: Tensor | None) -> Decision:
        """The actor, in operators that every opset from 9 has."""
        arrays = {key: leaves[route] for route, key in self.seen.images.items()}
        filled = [route for route, columns in self.seen.columns.items() if columns.stop > columns.start]
        columns = [part for route in filled for part in _columns(self.seen.leaves[route], leaves[route])]
        if columns:
            arrays |= self.policy.normalise({VECTOR: torch.cat(columns, 1)})
        else:
            arrays[VECTOR] = next(iter(arrays.values())).flatten(1)[:, :0].float()
        features, memory = self.policy.actor(Inputs(arrays, recurrence=None if memory is None else Recurrence(memory)))
        scores, actions = self.policy.head(features), self.policy.actions
        greedy: list[Tensor] = []
        sampled: list[Tensor] = []
        start = 0
        for count in self.acted.choices:
            logits = scores[:, start : start + count]
            if mask is not None:
                logits = torch.where(mask[:, start : start + count], logits, torch.tensor(MASKED))
            gumbel = -(-torch.rand_like(logits).clamp(*_OPEN_INTERVAL).log()).log()
            greedy.append(logits.argmax(1, keepdim=True).float())
            sampled.append((actions.log_odds(logits) + gumbel).argmax(1, keepdim=True).float())
            start += count
        if self.acted.bits:
            bits = scores[:, start : self.acted.mask_size]
            for chosen, is_set in ((greedy, bits > 0), (sampled, torch.rand_like(bits) < bits.sigmoid())):
                if mask is not None:
                    is_set = is_set & mask[:, start : self.acted.mask_size]
                if mask is not None and self.forces_bits:
                    is_set = is_set | ~mask[:, self.acted.mask_size :]
                chosen.append(is_set.float())
        if self.acted.reals:
            distribution = actions.distribution(None, None, scores[:, self.acted.mask_size :])
            mode = distribution.reals(None)
            for chosen, reals in ((greedy, mode), (sampled, distribution.reals(torch.randn_like(mode)))):
                chosen.append(torch.min(torch.max(actions.centre + reals * actions.radius, actions.low), actions.high))
        return Decision(torch.cat(greedy, 1), torch.cat(sampled, 1), scores, memory)

    def expected(self, case: Case) -> Decision:
        """The same as `decide`, by the route that training takes. `sampled` is left greedy."""
        raw = self.seen.encode(_nested({route: value.numpy() for route, value in case.leaves.items()}))
        observations = self.policy.normalise({key: torch.tensor(array) for key, array in raw.items()})
        inputs = Inputs(observations, case.mask if self.masked else None, Recurrence(case.memory))
        distribution, memory = self.policy.act(inputs)
        action = self.policy.actions.to_env(distribution.mode())
        return Decision(action, action, self.policy.head(self.policy.actor(inputs)[0]), memory)


def _nested(values: dict[Route, np.ndarray]) -> object:
    if () in values:
        return values[()]
    heads = dict.fromkeys(route[0] for route in values)
    return {head: _nested({route[1:]: x for route, x in values.items() if route[0] == head}) for head in heads}


class PlainGraph(Graph):
    """Takes observations as the env gives them, and returns members of its action space."""

    opset = 17

    def inputs(self, case: Case) -> dict[str, Tensor]:
        named = {leaf_name(("observation", *route)): value for route, value in case.leaves.items()}
        named |= {"action_mask": case.mask[:, : self.acted.mask_size].contiguous()} if self.masked else {}
        named |= {"forced_bits": ~case.mask[:, self.acted.mask_size :]} if self.forces_bits else {}
        return named | ({"memory": case.memory} if self.memory_size else {})

    def outputs(self, decision: Decision) -> dict[str, Tensor]:
        named = {}
        for name, rows in (("action", decision.greedy), ("sampled_action", decision.sampled)):
            for route, leaf in self.acted.leaves.items():
                value = rows[:, self.acted.columns[route]].reshape(-1, *leaf.shape)
                if leaf.dtype.kind != "f":
                    value = value.round().long() + torch.tensor(getattr(leaf, "start", 0), dtype=torch.int64)
                named[leaf_name((name, *route))] = value
        named["scores"] = decision.scores
        return named | ({} if decision.memory is None else {"next_memory": decision.memory})

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        mask = tensors[len(self.seen.leaves)] if self.masked else None
        if mask is not None and self.forces_bits:
            mask = torch.cat([mask, ~tensors[len(self.seen.leaves) + 1]], 1)
        leaves = dict(zip(self.seen.leaves, tensors, strict=False))
        return tuple(self.outputs(self.decide(leaves, mask, tensors[-1] if self.memory_size else None)).values())


def _is_from_unity(seen: ObservationLayout, route: Route) -> bool:
    """Such a sensor arrives in a game just as it did in training, whatever the network took its axes for."""
    leaf = seen.leaves[route]
    return isinstance(seen.space, spaces.Tuple) and not (leaf.bounded_below.any() or leaf.bounded_above.any())


class UnityGraph(Graph):
    """The inputs and outputs that the ML-Agents package looks for. Inputs are float32, and images NCHW in 0..1."""

    opset = 9

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        for route, leaf in self.seen.leaves.items():
            if not isinstance(leaf, spaces.Box):
                raise UsageError(f"Unity's sensors give only Box observations, and {leaf_name(route)} is {leaf}.")
        if self.acted.bits:
            raise UsageError("Unity has no MultiBinary actions. Export without --unity.")
        self.masked = bool(self.acted.choices)  # Unity always sends a mask.
        grids = [*self.seen.images, *parts_of(self.seen, policy.spec.network).boards]
        shapes = {route: self.seen.leaves[route].shape for route in grids if not _is_from_unity(self.seen, route)}
        told = policy.spec.network.channels_last
        self.channels_last = {r for r, shape in shapes.items() if len(shape) == 3 and has_channels_last(shape, told)}
        self.in_bytes = {route for route in self.seen.images if self.seen.leaves[route].dtype == np.uint8}

    def inputs(self, case: Case) -> dict[str, Tensor]:
        named = {}
        for index, (route, value) in enumerate(case.leaves.items()):
            value = value / 255 if route in self.in_bytes else value.float()
            named[f"obs_{index}"] = value.permute(0, 3, 1, 2).contiguous() if route in self.channels_last else value
        named |= {"action_masks": case.mask.float()} if self.masked else {}
        return named | ({"recurrent_in": case.memory[:, None]} if self.memory_size else {})

    def outputs(self, decision: Decision) -> dict[str, Tensor]:
        branches = len(self.acted.choices)
        named = {
            "version_number": torch.tensor([float(UNITY_MODEL_VERSION)]),
            "memory_size": torch.tensor([float(self.memory_size)]),
        }
        if self.acted.reals:
            named["continuous_actions"] = decision.sampled[:, branches:]
            named["continuous_action_output_shape"] = torch.tensor([float(self.acted.reals)])
            named["deterministic_continuous_actions"] = decision.greedy[:, branches:]
        if branches:
            named["discrete_actions"] = decision.sampled[:, :branches].long()
            named["discrete_action_output_shape"] = torch.tensor([self.acted.choices], dtype=torch.float32)
            named["deterministic_discrete_actions"] = decision.greedy[:, :branches].long()
        return named | ({} if decision.memory is None else {"recurrent_out": decision.memory[:, None]})

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        leaves = {}
        for route, value in zip(self.seen.leaves, tensors, strict=False):
            value = value.permute(0, 2, 3, 1) if route in self.channels_last else value
            leaves[route] = (value * 255 + 0.5).to(torch.uint8) if route in self.in_bytes else value
        mask = tensors[len(leaves)] > 0.5 if self.masked else None
        memory = tensors[-1][:, 0] if self.memory_size else None
        return tuple(self.outputs(self.decide(leaves, mask, memory)).values())


class BoardGraph(nn.Module):
    """The network of a `Game`: the likeliest legal move, the chance of each, and the value for the mover."""

    opset, names = 17, ("action", "policy", "value")

    def __init__(self, network: GameNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        planes, mask = inputs
        predicted = self.network(planes)
        logits = predicted.logits.masked_fill(~mask, torch.finfo(torch.float32).min)
        return logits.argmax(1), logits.softmax(1), predicted.value.tanh()
