import copy

import pytest
import torch
from gymnasium import spaces

import surefoot
from surefoot.config.schema import Network
from surefoot.policy.network import Policy, PolicySpec
from surefoot.updates.adam import BETA_1, EPSILON
from surefoot.updates.muon import STEP_SIZE, FlatMuon, orthogonalised

RATE = torch.tensor(0.01)


def policy():
    torch.manual_seed(0)
    return Policy(PolicySpec(spaces.Box(-1, 1, (20,)), spaces.Discrete(24), Network(hidden=[48, 32], shared=True)))


@pytest.mark.parametrize("shape", [(16, 40), (40, 16)])
def test_singular_values_that_differ_a_hundredfold_all_come_near_one(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    found = left.T @ orthogonalised(left * torch.logspace(-5, -3, 16) @ right) @ right.T
    torch.testing.assert_close(found, torch.eye(16), atol=0.35, rtol=0)


def test_hidden_layers_step_as_by_torchs_muon_and_the_rest_as_by_its_adam():
    ours = policy()
    theirs, optimiser = copy.deepcopy(ours), FlatMuon(ours)
    hidden = [weight for weight in theirs.actor.parameters() if weight.ndim == 2]
    trained = [weight for weight in theirs.parameters() if weight.requires_grad]
    rest = [weight for weight in trained if weight not in set(hidden)]
    rate = 0.01 * STEP_SIZE / 0.2  # torch gives its steps a root mean square of 0.2.
    references = [
        torch.optim.Muon(hidden, rate, weight_decay=0, momentum=BETA_1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(rest, 0.01, eps=EPSILON),
    ]
    for _ in range(3):
        for weight, gradient in zip(trained, optimiser.views(optimiser.gradient.normal_()), strict=True):
            weight.grad = gradient.clone()
        optimiser.step(RATE)
        for reference in references:
            reference.step()
    for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        torch.testing.assert_close(own, other, atol=1e-3 if other in set(hidden) else 1e-6, rtol=0)  # It has bfloat16.


def test_no_gradient_moves_no_weight():
    optimiser = FlatMuon(policy())
    before = optimiser.weights.clone()
    optimiser.step(RATE)
    assert torch.equal(optimiser.weights, before)


def test_cartpole_is_learned_on_the_fast_path(tmp_path):
    settings = {"algorithm": {"optimizer": "muon", "learning_rate": 0.005}, "num_envs": 64}
    assert surefoot.train("cartpole", tmp_path, steps=50_000, quiet=True, **settings).summary["return"] > 150
