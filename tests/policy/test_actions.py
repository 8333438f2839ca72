import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import distributions

from surefoot.envs.spaces import ActionLayout
from surefoot.policy.actions import Actions
from surefoot.policy.layers import Tanh

MIXED = spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2), spaces.Box(0, 10, (2,))])


def actions(space, **options):
    torch.manual_seed(0)
    return Actions(ActionLayout(space), **options)


def test_log_prob_and_entropy_match_torch():
    head, outputs = actions(MIXED, log_std=-1.0), torch.randn(50, 9)
    first, second, bits, mean = outputs.split([2, 3, 2, 2], 1)
    parts = [distributions.Categorical(logits=logits[:, None]) for logits in (first, second)]
    parts += [distributions.Bernoulli(logits=bits), distributions.Normal(mean, np.exp(-1))]
    ours = head(outputs)
    action = ours.sample()
    expected = sum(part.log_prob(x).sum(1) for part, x in zip(parts, action.split([1, 1, 2, 2], 1), strict=True))
    torch.testing.assert_close(ours.log_prob(action), expected)
    torch.testing.assert_close(ours.entropy(), sum(part.entropy().sum(1) for part in parts))


def test_samples_follow_the_probabilities_and_never_take_a_masked_option():
    logits = torch.tensor([9.0, 0.1, 0.6, 0.3, 9.0]).log().expand(100_000, 5)
    mask = torch.tensor([False, True, True, True, False]).expand_as(logits)
    shares = actions(spaces.Discrete(5))(logits, mask).sample().long().flatten().bincount(minlength=5) / len(logits)
    assert shares[0] == shares[4] == 0
    assert shares[1:4].tolist() == pytest.approx([0.1, 0.6, 0.3], abs=0.01)


@pytest.mark.parametrize("scale", [1, 1000])
def test_masks_and_huge_logits_leave_losses_and_gradients_finite(scale):
    head, outputs = actions(MIXED), (scale * torch.randn(64, 9)).requires_grad_()
    mask = torch.rand(64, 7) < 0.6
    mask[0] = False  # An agent that does not act may have nothing allowed.
    distribution = head(outputs, mask)
    loss = distribution.log_prob(head(-outputs, mask).sample().detach()) + 100 * distribution.entropy()
    loss.sum().backward()
    assert loss.isfinite().all()
    assert outputs.grad.isfinite().all()


@pytest.mark.parametrize("log_std", [-1e6, 1e6])
def test_the_scale_of_the_noise_is_bounded(log_std):
    distribution = actions(spaces.Box(-1, 1), log_std=log_std)(torch.zeros(8, 1))
    assert distribution.log_prob(distribution.sample()).isfinite().all()


def test_only_the_envs_copy_is_scaled_and_clipped_and_wide_bounds_are_not_scaled():
    space = spaces.Box(np.float32([0, -np.inf, 0, -3e38]), np.float32([10, np.inf, np.inf, 3e38]))
    sampled = torch.tensor([[0.5] * 4, [-3.0] * 4])
    assert actions(space).to_env(sampled).tolist() == [[7.5, 0.5, 0.5, 0.5], [0, -3, 0, -3]]
    assert (sampled[1] == -3).all()


def test_random_play_covers_the_space():
    head = actions(MIXED)
    played = head.to_env(head.uniform(20_000))
    assert played.mean(0).tolist() == pytest.approx([0.5, 1, 0.5, 0.5, 5, 5], rel=0.03)
    assert all(MIXED.contains(head.layout.decode(row)) for row in played[:50].detach().numpy())


def test_the_quick_tanh_is_tanh():
    x = torch.linspace(-30, 30, 10_001, requires_grad=True)
    ours, theirs = Tanh()(x), x.tanh()
    torch.testing.assert_close(ours, theirs, atol=2e-7, rtol=0)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (ours, theirs)), atol=1e-6, rtol=0)
