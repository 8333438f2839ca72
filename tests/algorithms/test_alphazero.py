import math

import numpy as np
import pytest
import torch

from surefoot.algorithms import alphazero


def test_the_policy_loss_leaves_illegal_moves_out_and_its_gradient_is_finite():
    logits = torch.tensor([[0.0, math.log(3), 50.0]], requires_grad=True)
    log_probabilities = alphazero.legal_log_probabilities(logits, torch.tensor([[True, True, False]]))
    loss = alphazero.policy_loss(log_probabilities, torch.tensor([[0.5, 0.5, 0.0]]))
    loss.backward()
    assert loss.item() == pytest.approx(-(math.log(0.25) + math.log(0.75)) / 2)
    assert logits.grad[0].tolist() == pytest.approx([-0.25, 0.25, 0])


def test_the_outcome_loss_pulls_the_tanh_to_its_target_even_where_it_is_saturated():
    score = torch.tensor([math.atanh(0.3), 30.0], requires_grad=True)
    alphazero.outcome_loss(score, torch.tensor([0.3, -1.0])).sum().backward()
    assert score.grad.tolist() == pytest.approx([0, 2], abs=1e-6)


@pytest.mark.parametrize(("trace", "expected"), [(1, [1, 1]), (0, [0.2, -0.4]), (0.5, [0.25, 0.3])])
def test_value_targets_blend_the_result_with_later_searches(trace, expected):
    assert alphazero.value_targets(np.array([0.2, -0.4]), 1.0, trace) == pytest.approx(expected)


def test_ten_to_one_is_400_elo_and_a_sweep_is_finite():
    assert alphazero.elo_difference(9.5, 10) == pytest.approx(400)
    assert alphazero.elo_difference(0, 50) == -alphazero.elo_difference(50, 50) > -1000
