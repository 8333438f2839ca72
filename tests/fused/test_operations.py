"""The kernels for single layers give what torch gives, forward and backward."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from surefoot.config.schema import Config
from surefoot.fused.operations import kernels_for
from surefoot.policy.layers import PLAIN_TORCH, using
from surefoot.policy.memory import Recurrence
from surefoot.policy.network import Inputs, Policy, PolicySpec


def policy_and_kernels(threads=1, **network):
    torch.manual_seed(0)
    config = Config(source="", network=network, threads=threads)
    policy = Policy(PolicySpec(spaces.Box(-1, 1, (5,)), spaces.Discrete(3), config.network))
    for parameter in policy.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return policy, kernels_for([policy], config)


def assert_same(policy, kernels, compute):
    results = []
    for chosen in (kernels, PLAIN_TORCH):
        with using(chosen):
            outputs = compute()
        weights = torch.linspace(-1, 2, outputs.numel()).view_as(outputs)
        gradients = torch.autograd.grad(
            (outputs * weights).sum(), [x for x in policy.parameters() if x.requires_grad], allow_unused=True
        )
        results.append((outputs, torch.cat([each.flatten() for each in gradients if each is not None])))
    for ours, torchs in zip(*results, strict=True):
        torch.testing.assert_close(ours, torchs, rtol=1e-4, atol=2e-5 * torchs.abs().max().item())
    assert not torch.equal(results[0][1], results[1][1])


@pytest.mark.parametrize("kind", ["lstm", "gru"])
@pytest.mark.parametrize(("size", "agents", "threads", "hidden"), [(7, 5, 1, []), (32, 140, 1, [9]), (20, 17, 3, [9])])
def test_memory_over_sequences_with_waits_and_resets(kind, size, agents, threads, hidden, monkeypatch):
    monkeypatch.setattr("surefoot.fused.compiling.MIN_WORK_PER_THREAD", 1)
    policy, kernels = policy_and_kernels(threads, memory=kind, memory_size=size, hidden=hidden)
    acting, ended = torch.rand(6, agents) < 0.7, torch.rand(6, agents) < 0.2
    state, seen = torch.randn(agents, policy.memory_size), torch.randn(6 * agents, 5)
    inputs = Inputs({"vector": seen}, recurrence=Recurrence(state, acting, ended))
    assert_same(policy, kernels, lambda: policy(inputs).value[acting.flatten()])

    one_step = Inputs({"vector": seen[:agents]}, recurrence=Recurrence(state))
    with using(kernels):
        ours = policy(one_step).memory
    torch.testing.assert_close(ours, policy(one_step).memory)


def test_a_nan_comes_through_memory():
    policy, kernels = policy_and_kernels(memory="lstm")
    seen = torch.zeros(3, 5)
    seen[1, 2] = np.nan
    with using(kernels):
        value = policy(Inputs({"vector": seen}, recurrence=Recurrence(torch.zeros(3, policy.memory_size)))).value
    assert value.isnan().tolist() == [False, True, False]
