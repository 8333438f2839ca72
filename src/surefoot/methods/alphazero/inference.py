"""The network as search calls it: a frozen copy, in the fastest form that the device has, with its outputs checked."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from surefoot.guard.incidents import Incident
from surefoot.policy.board import GameNetwork, fastest_precision
from surefoot.search.one_game import Outputs
from surefoot.search.winograd import use_winograd

ACTIVATIONS_AT_A_TIME = {"cpu": 200_000, "cuda": 10**8, "mps": 10**7}
"""Of one layer. On a CPU, a part of a batch that stays in each thread's cache is computed faster."""


class BadNetwork(Exception):
    """The weights give outputs that are not finite, in float32 and on a second try."""

    def __init__(self, incident: Incident) -> None:
        self.incident = incident


class Inference:
    def __init__(self, network: GameNetwork, device: str, precision: str, fused: bool = True) -> None:
        self.device = torch.device(device)
        self._fast_dtype = getattr(torch, fastest_precision(device) if precision == "auto" else precision)
        self.exact = copy.deepcopy(network).requires_grad_(False).to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._fast = copy.deepcopy(self.exact)
        self._fast.trunk.to(self._fast_dtype)
        self._overflowed, sizes = False, network.spec
        if fused and device == "cpu" and self._fast_dtype == torch.float32:
            use_winograd(self._fast, sizes.height, sizes.width)
        room = ACTIVATIONS_AT_A_TIME[self.device.type] * (torch.get_num_threads() if device == "cpu" else 1)
        self.rows = max(8, room // (sizes.channels * sizes.height * sizes.width))
        self.incidents: list[Incident] = []
        """What was put right along the way, for the owner to take."""

    def set_weights(self, weights: Mapping[str, Tensor]) -> None:
        self.exact.load_state_dict(weights)
        self._fast.load_state_dict(weights)
        self._overflowed = False

    def __call__(self, planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An `Evaluate` for search."""
        return self.predict(planes)[:2]

    def predict(self, planes: np.ndarray) -> Outputs:
        network, dtype = (self.exact, torch.float32) if self._overflowed else (self._fast, self._fast_dtype)
        found = self._run(network, dtype, planes)
        if not _finite(found):
            found = self._run(self.exact, torch.float32, planes)
            if not _finite(found):
                message = "The network's outputs were not finite in float32, for finite planes."
                raise BadNetwork(Incident("divergence", message, evidence={"field": "logits"}))
            self._overflowed = dtype == torch.float16
            self.incidents.append(_overflow() if self._overflowed else _glitch())
        # After the check: the tanh would hide an infinity.
        ownership = None if found.ownership is None else np.tanh(found.ownership)
        return found._replace(value=np.tanh(found.value), ownership=ownership)

    @torch.inference_mode()
    def _run(self, network: GameNetwork, dtype: torch.dtype, planes: np.ndarray) -> Outputs:
        parts = torch.from_numpy(planes).to(self.device).tensor_split(math.ceil(len(planes) / self.rows))
        found = [network(part.to(dtype, memory_format=torch.channels_last)) for part in parts]
        joined: list[Any] = [
            None if each[0] is None else torch.cat(each).cpu().numpy() for each in zip(*found, strict=True)
        ]
        logits, value, ownership, margin = joined
        return Outputs(logits, value, ownership if network.knows_ownership else None, margin)


def _finite(outputs: Outputs) -> bool:
    return all(each is None or np.isfinite(each).all() for each in outputs)


def _overflow() -> Incident:
    return Incident(
        "half-precision",
        "The network's outputs were not finite in float16 during search, but are in float32.",
        "Set search.precision to auto, bfloat16 or float32.",
        "Used float32 for these weights and went on.",
    )


def _glitch() -> Incident:
    message = "The network's outputs were not finite during search, but were when computed again."
    return Incident("transient-corruption", message, action="Used the recomputed outputs and went on.")
