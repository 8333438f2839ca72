"""Kernels for single layers of a network that torch otherwise runs: an LSTM or a GRU."""

import functools
from collections.abc import Iterable
from typing import Any

import torch

from surefoot.config.schema import Config
from surefoot.fused.coverage import fuses_memory
from surefoot.policy.layers import Kernels
from surefoot.policy.memory import Recurrence
from surefoot.policy.network import Policy


def kernels_for(policies: Iterable[Policy], config: Config, packed: dict[Any, Any] | None = None) -> Kernels:
    """Compiled by the time that this returns. `packed` keeps copies of weights, so clear it when those change."""
    kernels, policies = Kernels(), list(policies)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        if any(fuses_memory(policy, config) for policy in policies):
            from surefoot.fused.recurrent import recur

            kernels = kernels._replace(recur=functools.partial(recur, threads=config.threads or 1, packed=packed))
            recur(torch.nn.GRUCell(1, 1), torch.zeros(1, 1), Recurrence(torch.zeros(1, 1)), 1)[0].sum().backward()
    return kernels
