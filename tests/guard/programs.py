"""Small programs for the guard to watch, and a way to catch what it says."""

import inspect

import pytest
import torch
from torch import nn

import surefoot
from surefoot.guard.incidents import read_incident


def train(loss_of, device="cpu", updates=3, spoil=lambda inputs: inputs, net=None):
    """Adam on `loss_of(output)`, where the output is [5, 4]."""
    torch.manual_seed(0)
    net = net or nn.Linear(3, 4).to(device)
    optimizer = torch.optim.Adam(net.parameters(), 1e-2)
    for _ in range(updates):
        optimizer.zero_grad()
        loss_of(net(spoil(torch.randn(5, 3).to(device)))).backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
    return net


def stopped(out, program, **options):
    """The last incident of a program that the guard must stop."""
    with pytest.raises(surefoot.NumericalFault), surefoot.watch(out, **options):
        program()
    return read_incident(max((out / "incidents").iterdir()))


def line_of(function):
    return inspect.getsourcelines(function)[1]


# Losses that go wrong in known ways, each on one line.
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
