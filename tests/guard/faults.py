"""Losses that go wrong in known ways, each on one line, as functions of a [5, 4] layer output."""

import inspect

import torch

LOSSES = [
    ("log-of-zero", lambda out: (out * 1e3).softmax(-1).log().mean()),
    ("exp-overflow", lambda out: (out + 100).exp().clamp(max=1.2).mean()),
    ("singular-gradient", lambda out: (out - out.detach()).square().sum().sqrt()),
    ("singular-gradient", lambda out: torch.where(out > 0, out.sqrt(), 0.0).sum()),
    ("squash-saturation", lambda out: torch.log(1 - torch.tanh(out * 100) ** 2).mean()),
    ("zero-variance-normalisation", lambda out: (out / (out[:1, 0].std() + 1e-8)).mean()),
    ("zero-sum-normalisation", lambda out: (out * 0).sum() / (out > 99).sum()),
    ("empty-action-mask", lambda out: (out + torch.where(out < 99, -torch.inf, 0.0)).log_softmax(-1).mean()),
    ("zero-times-inf", lambda out: (out.masked_fill(out < 0, -torch.inf) * out.clamp(min=0.0).detach() * out).sum()),
    ("half-precision", lambda out: (out + 300).half().pow(4).float().mean()),
]


def line_of(function):
    return inspect.getsourcelines(function)[1]
