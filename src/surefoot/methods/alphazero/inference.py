"""The network as search calls it: a frozen copy, in the fastest form that the device has, with its outputs checked."""

import copy
import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from surefoot.guard.incidents import Incident
from surefoot.policy.board import BoardNetwork, fastest_precision

ACTIVATIONS_AT_A_TIME = {"cpu": 200_000, "cuda": 10**8, "mps": 10**7}
"""Of one layer. On a CPU, a part of a batch that stays in each thread's cache is computed faster."""


class BadNetwork(Exception):
    """The weights give outputs that are not finite, in float32 and on a second try."""

    def __init__(self, incident: Incident) -> None:
        self.incident = incident


class Inference:
    def __init__(self, network: BoardNetwork, device: str, precision: str) -> None:
        self.device = torch.device(device)
        self._fast_dtype = getattr(torch, fastest_precision(device) if precision == "auto" else precision)
        self.exact = copy.deepcopy(network).requires_grad_(False).to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._fast = copy.deepcopy(self.exact)
        self._fast.trunk.to(self._fast_dtype)
        self._overflowed, sizes = False, network.spec
        room = ACTIVATIONS_AT_A_TIME[self.device.type] * (torch.get_num_threads() if device == "cpu" else 1)
        self._rows = max(8, room // (sizes.channels * sizes.height * sizes.width))
        self.incidents: list[Incident] = []
        """What was put right along the way, for the owner to take."""

    def set_weights(self, weights: Mapping[str, Tensor]) -> None:
        self.exact.load_state_dict(weights)
        self._fast.load_state_dict(weights)
        self._overflowed = False

    def __call__(self, planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An `Evaluate` for search."""
        network, dtype = (self.exact, torch.float32) if self._overflowed else (self._fast, self._fast_dtype)
        logits, value = self._run(network, dtype, planes)
        if not _finite(logits, value):
            logits, value = self._run(self.exact, torch.float32, planes)
            if not _finite(logits, value):
                message = "The network's outputs were not finite in float32, for finite planes."
                raise BadNetwork(Incident("divergence", message, evidence={"field": "logits"}))
            self._overflowed = dtype == torch.float16
            self.incidents.append(_overflow() if self._overflowed else _glitch())
        return logits, np.tanh(value)  # After the check: the tanh would hide an infinity.

    @torch.inference_mode()
    def _run(self, network: BoardNetwork, dtype: torch.dtype, planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = torch.from_numpy(planes).to(self.device).tensor_split(math.ceil(len(planes) / self._rows))
        found = [network(part.to(dtype, memory_format=torch.channels_last)) for part in parts]
        logits, value = torch.cat([each.logits for each in found]), torch.cat([each.value for each in found])
        return logits.cpu().numpy(), value.cpu().numpy()


def _finite(logits: np.ndarray, value: np.ndarray) -> bool:
    return bool(np.isfinite(logits).all() and np.isfinite(value).all())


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
