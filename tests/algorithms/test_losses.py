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
