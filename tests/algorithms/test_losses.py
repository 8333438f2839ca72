import math

import pytest
import torch

from surefoot.algorithms import losses

CLIP = torch.tensor(0.2)


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "gradient"),
    [(1.1, 2, -2.2, -2.2), (1.5, 2, -2.4, 0), (0.5, 2, -1, -1), (0.5, -2, 1.6, 0), (1.5, -2, 3, 3)],
)
def test_the_clip_removes_only_gradients_that_would_move_further_out(ratio, advantage, loss, gradient):
    log_prob = torch.tensor([math.log(ratio)], requires_grad=True)
    found = losses.clipped_surrogate(log_prob, torch.zeros(1), torch.tensor([advantage]), CLIP)
    found.backward()
    assert (found.item(), log_prob.grad.item()) == pytest.approx((loss, gradient))


@pytest.mark.parametrize("advantage", [1.0, -1.0])
def test_a_log_ratio_of_100_has_a_finite_gradient(advantage):
    log_prob = torch.tensor([100.0], requires_grad=True)
    losses.clipped_surrogate(log_prob, torch.zeros(1), torch.tensor([advantage]), CLIP).backward()
    assert log_prob.grad.isfinite()


def test_policy_gradient_gives_each_action_its_own_credit():
    assert losses.policy_gradient(torch.tensor([-1.0, -2.0]), torch.tensor([3.0, -4.0])).tolist() == [3, -8]
    with pytest.raises(ValueError, match=r"\[2, 1\]"):
        losses.policy_gradient(torch.zeros(2, 1), torch.zeros(2))


def test_a_clipped_value_earns_nothing_by_moving_far():
    value, old, target = torch.tensor([[1.0], [0.0], [1.0]])
    assert losses.value_error(value, old, target, None) == 0
    assert losses.value_error(value, old, target, CLIP).item() == pytest.approx(0.64)


def test_the_kl_estimate_is_unbiased():
    old, new = torch.tensor([[0.5, 0.5], [0.9, 0.1]])
    assert (old @ losses.approximate_kl((new / old).log())).item() == pytest.approx((old @ (old / new).log()).item())


def test_the_divergences_agree_with_torch():
    a, b, c, d = torch.randn(4, 5, 3, generator=torch.Generator().manual_seed(0))
    kl, kinds = torch.distributions.kl_divergence, torch.distributions
    expected = kl(kinds.Categorical(logits=a), kinds.Categorical(logits=b))
    torch.testing.assert_close(losses.categorical_kl(a.T[None], b.T[None]), expected)
    expected = kl(kinds.Bernoulli(logits=a), kinds.Bernoulli(logits=b)).sum(1)
    torch.testing.assert_close(losses.bernoulli_kl(a, b), expected)
    expected = kl(kinds.Normal(a, c.exp()), kinds.Normal(b, d.exp())).sum(1)
    torch.testing.assert_close(losses.gaussian_kl(a, c, b, d), expected)


@pytest.mark.parametrize("size", [1000.0, torch.finfo(torch.float32).max])
def test_saturated_and_masked_logits_give_finite_divergences_and_gradients(size):
    anchor = torch.tensor([[size, -size, size, -size]])
    logits = torch.tensor([[size, size, -size, -size]], requires_grad=True)
    loss = losses.bernoulli_kl(anchor, logits) + losses.categorical_kl(anchor.T[None], logits.T[None])
    loss.backward()
    assert 1000 < loss < math.inf
    assert logits.grad.isfinite().all()


def test_only_set_bits_get_the_extra_weight():
    assert losses.set_bits_loss(torch.tensor([[0.0, -1000, 1000]]), torch.tensor([[1, 1, 0]])).item() == pytest.approx(
        1000 + math.log(2)
    )
