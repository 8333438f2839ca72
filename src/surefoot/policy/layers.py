"""Linear layers and stacks of them, initialised for policy gradients."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

SMALL = 4096
JUST_ABOVE_ZERO = 1e-20


class Kernels(NamedTuple):
    """Compiled twins of single layers, from `fused/operations.py`. Where there is none, torch does the work."""

    recur: Callable[..., Any] | None = None


PLAIN_TORCH = Kernels()
_kernels = ContextVar("kernels", default=PLAIN_TORCH)


def kernels() -> Kernels:
    return _kernels.get()


@contextlib.contextmanager
def using(chosen: Kernels) -> Iterator[None]:
    """Only rollouts and updates do this. So the tracer, exports and users' code see plain torch."""
    token = _kernels.set(chosen)
    try:
        yield
    finally:
        _kernels.reset(token)


class _SigmoidTanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y = (x + x).sigmoid_().mul_(2).sub_(1)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *ctx.saved_tensors)


class Tanh(nn.Module):
    """On a CPU, 2 sigmoid(2x) - 1 is within 2e-7 of torch's tanh and several times faster, unless x is SMALL."""

    def forward(self, x: Tensor) -> Tensor:
        plain = torch.compiler.is_compiling() or not x.is_cpu or x.dtype != torch.float32 or x.numel() < SMALL
        return x.tanh() if plain else _SigmoidTanh.apply(x)


ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "tanh": Tanh,
    "relu": functools.partial(nn.ReLU, inplace=True),
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
}


def linear(inputs: int, outputs: int, gain: float = math.sqrt(2)) -> nn.Linear:
    """Orthogonal weights and zero biases (Engstrom et al. 2020)."""
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def mlp(inputs: int, widths: Sequence[int], activation: str) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in zip([inputs, *widths], widths, strict=False):
        layers += [linear(before, after), ACTIVATIONS[activation]()]
        if activation == "relu":
            # A constant observation is exactly 0 once it is standardised, and there a ReLU has no gradient.
            nn.init.constant_(layers[-2].get_parameter("bias"), JUST_ABOVE_ZERO)
    return nn.Sequential(*layers)
