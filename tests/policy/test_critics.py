import math

import pytest
import torch
from gymnasium import spaces
from torch.nn import functional

from surefoot.config.schema import Network
from surefoot.envs.spaces import VECTOR, ObservationLayout
from surefoot.policy.critics import AttentionCritic, CentralCritic

LAYOUT, NETWORK, ENVS = ObservationLayout(spaces.Box(-1, 1, (3,))), Network(hidden=[8]), 6


def team(agents):
    """A critic, and the observations, presence and actions [ENVS, agents, ...] of teams with members missing."""
    torch.manual_seed(0)
    present = torch.rand(ENVS, agents) < 0.7
    present[0], present[1] = True, torch.arange(agents) == 0
    critic = AttentionCritic(LAYOUT, NETWORK, agents, action_size=2)
    return critic, torch.randn(ENVS, agents, 3), present, torch.randn(ENVS, agents, 2)


def scores(critic, seen, present, actions):
    return critic({VECTOR: seen.flatten(0, 1)}, present.flatten(), actions.flatten(0, 1))


def score_of_set(critic, tokens):
    """The paper's critic on a set that holds only those present, through torch's own attention."""
    tokens = functional.layer_norm(torch.stack(tokens), (8,))
    heads = (project(tokens).view(-1, 4, 2).transpose(0, 1) for project in critic.project)
    attended = functional.scaled_dot_product_attention(*heads, scale=1 / math.sqrt(8)).transpose(0, 1).flatten(1)
    pooled = functional.layer_norm(critic.mix(attended) + tokens, (8,)).mean(0)
    return critic.value(torch.cat([critic.layers(pooled), torch.tensor([2 * len(tokens) / critic.agents - 1])]))[0]


@pytest.mark.parametrize("agents", [1, 2, 5])
def test_masking_gives_the_scores_of_the_sets_without_the_absent(agents):
    critic, seen, present, actions = team(agents)
    got = scores(critic, seen, present, actions)
    seeing, doing = critic.seeing(seen), critic.doing(torch.cat([seen, actions], 2))
    for env in range(ENVS):
        members = present[env].nonzero().flatten().tolist()
        for column, own in [(0, members), *((1 + i, [i]) for i in members)] if members else ():
            tokens = [(seeing if j in own else doing)[env, j] for j in members]
            torch.testing.assert_close(got[env, column], score_of_set(critic, tokens))
    torch.testing.assert_close(critic({VECTOR: seen.flatten(0, 1)}, present.flatten(), None), got[:, :1])


def test_a_baseline_depends_on_the_others_actions_and_not_on_the_agents_own():
    critic, seen, present, actions = team(3)
    changed = actions.clone()
    changed[:, 0] += 1
    same = scores(critic, seen, present, actions)[0] == scores(critic, seen, present, changed)[0]
    assert same.tolist() == [True, True, False, False]


@pytest.mark.parametrize("agents", [2, 5])
def test_an_empty_team_has_finite_scores_and_gradients(agents):
    critic, seen, present, actions = team(agents)
    scores(critic, seen, torch.zeros_like(present), actions).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in critic.parameters())


@pytest.mark.parametrize("state_size", [0, 4])
def test_the_central_critic_sees_the_state_or_else_the_teammates_that_are_present(state_size):
    torch.manual_seed(0)
    critic, present = CentralCritic(LAYOUT, NETWORK, 3, state_size), torch.tensor([True, True, False])
    seen, state = torch.randn(3, 3), torch.randn(1, 4) if state_size else None

    def first_value(moved=(), state=state):
        return critic({VECTOR: seen + torch.tensor([[i in moved] for i in range(3)])}, present, state)[0]

    assert first_value([2]) == first_value()
    assert (first_value([1]) == first_value()) == bool(state_size)
    assert not state_size or first_value(state=state + 1) != first_value()
