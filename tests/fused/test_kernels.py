"""The fast path against the torch code that defines what is learned."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import surefoot
from surefoot.algorithms.schedules import Position
from surefoot.config.schema import Config
from surefoot.envs.spaces import VECTOR
from surefoot.fused import compiling
from surefoot.fused.coverage import fusion
from surefoot.fused.poca import Teams
from surefoot.fused.sampling import FusedSampler, Rows
from surefoot.methods.on_policy.batches import Batch, observation_fields
from surefoot.methods.on_policy.fused_gradient import FusedUpdate
from surefoot.methods.on_policy.learner import PolicyLearner
from surefoot.policy.network import Inputs, Policy, PolicySpec
from surefoot.rollouts.fused_play import FusedPlay
from surefoot.updates.update import Updater

MIXED = spaces.Tuple([spaces.MultiDiscrete([2, 19, 1]), spaces.MultiBinary(5), spaces.Box(-1, 1, (3,))])
ACTIONS = [spaces.Discrete(2), spaces.MultiBinary(70), spaces.Box(-2, 2, (2,)), MIXED]


def make(actions=MIXED, critic="local", agents=1, threads=1, algorithm=None, **network):
    torch.manual_seed(0)
    algorithm = {"entropy_coef": 0.1, **(algorithm or {})}
    config = Config(source="cartpole", network={"hidden": [70, 9], **network}, algorithm=algorithm, threads=threads)
    policy = Policy(PolicySpec(spaces.Box(-1, 1, (17,)), actions, config.network, critic=critic, agents=agents))
    with torch.no_grad():
        for parameter in policy.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
        policy.normaliser.update(2 + 3 * torch.randn(50, 17), torch.ones(50))
    learner = PolicyLearner(policy, config, 1e-2)
    learner.set_coefficients(Position(0), 1)
    return learner, config


def policy_and_config(**network):
    learner, config = make(**network)
    return learner.network, config


def random_mask(policy, rows):
    mask = torch.rand(rows, policy.actions.layout.mask_size) < 0.7
    mask[:, policy.actions.slots[:, 0] if policy.actions.layout.choices else []] = True
    return mask


@torch.no_grad()
def random_batch(policy, sequences, agents=1, masked=False):
    """Far enough from the policy for ratios and values to be clipped."""
    rows = sequences * agents
    fields = observation_fields({VECTOR: torch.randn(rows, 17)}, policy)
    fields |= {"mask": random_mask(policy, rows)} if masked else {}
    distribution, _ = policy.act(Inputs({VECTOR: fields["observation/vector"]}, fields.get("mask")))
    action = distribution.sample()
    fields |= {"action": action, "log_prob": distribution.log_prob(action) + 0.3 * torch.randn(rows)}
    fields |= {name: torch.randn(rows) for name in ("value", "baseline", "returns", "advantage")}
    fields |= {"valid": torch.rand(rows) < 0.9, "acting": torch.ones(rows, dtype=torch.bool)}
    return Batch({name: field.unflatten(0, (1, sequences, agents)) for name, field in fields.items()})


def assert_same_gradient(learner, config, batch):
    sequences, optimiser = torch.randperm(batch.sequences)[: max(1, batch.sequences - 3)], learner.optimiser
    loss, statistics = learner.objective(batch.take(sequences), learner.coefficients)
    optimiser.differentiate(loss)
    expected = optimiser.gradient.clone()
    optimiser.gradient.fill_(torch.nan)
    fused = FusedUpdate(learner.network, optimiser, config)
    fused.begin(batch, learner.objective, learner.coefficients)
    assert fused.compute(sequences)[:-1] == pytest.approx(statistics.tolist(), rel=1e-4, abs=1e-5)
    assert expected.abs().max() > 0
    for ours, theirs in zip(optimiser.views(optimiser.gradient), optimiser.views(expected), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4 * float(theirs.abs().max()) + 1e-8)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("actions", ACTIONS, ids=str)
def test_gradients_equal_autograds_for_every_kind_of_action(actions, masked):
    learner, config = make(actions)
    assert_same_gradient(learner, config, random_batch(learner.network, 230, masked=masked))


@pytest.mark.parametrize(
    "settings",
    [
        *({"activation": name} for name in ("relu", "elu", "silu")),
        *({"hidden": hidden, "shared": shared} for hidden in ([], [1], [64, 64, 130]) for shared in (False, True)),
        *({"algorithm": algorithm} for algorithm in ({"name": "a2c"}, {"name": "reinforce"}, {"clip_value": True})),
    ],
    ids=str,
)
def test_gradients_equal_autograds_for_every_network_and_loss(settings):
    learner, config = make(**settings)
    assert_same_gradient(learner, config, random_batch(learner.network, 100))


@pytest.mark.parametrize("rows", [1, 16 + 3, 96 + 3, 97 + 3])
def test_gradients_equal_autograds_at_the_edges_of_a_tile(rows):
    learner, config = make()
    batch = random_batch(learner.network, rows)
    batch.fields["valid"][:] = True
    assert_same_gradient(learner, config, batch)


@pytest.mark.parametrize("critic", ["central", "attention"])
def test_any_other_critic_of_a_team_adds_its_part_by_autograd(critic):
    learner, config = make(critic=critic, agents=3)
    assert_same_gradient(learner, config, random_batch(learner.network, 40, agents=3))


@pytest.mark.parametrize(
    ("agents", "settings"),
    [
        (1, {"hidden": [64]}),
        (2, {"hidden": [], "activation": "relu", "algorithm": {"clip_value": True}}),
        (3, {"hidden": [9, 64], "activation": "silu", "threads": 3}),
        (13, {"hidden": [128], "activation": "elu"}),
    ],
    ids=str,
)
def test_pocas_critic_equals_torchs_also_with_absent_agents_and_empty_teams(agents, settings, monkeypatch):
    monkeypatch.setattr(compiling, "MIN_WORK_PER_THREAD", 1)
    learner, config = make(critic="attention", agents=agents, **settings)
    policy, batch = learner.network, random_batch(learner.network, 90 // agents, agents)
    assert fusion(policy, config).leaves_torch_idle
    batch.fields["acting"] = torch.rand(batch.fields["acting"].shape) < 0.7
    batch.fields["acting"][0, 1] = False
    batch.fields["valid"] &= batch.fields["acting"]
    assert_same_gradient(learner, config, batch)

    poca, ours = FusedSampler(policy, config.threads, is_learning=True).poca, torch.empty(2, len(batch["valid"]))
    fields = (batch["observation/vector"], policy.actions.one_hot(batch["action"]), batch["acting"], *ours)
    teams = Teams(*(field.numpy() for field in fields))
    assert poca.estimate(teams)
    expected = torch.stack(policy.team_values(batch.inputs(), batch["action"])).detach()
    torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-5)

    batch.fields["acting"][0, 0, 0], teams.observation[0, 3] = True, np.nan
    assert not poca.estimate(teams)
    teams.observation[0, 3] = 0
    assert poca.estimate(teams), "the bad number stayed in the working memory"


def test_threads_share_out_a_minibatch(monkeypatch):
    monkeypatch.setattr(compiling, "MIN_WORK_PER_THREAD", 1)
    learner, config = make(threads=3)
    assert_same_gradient(learner, config, random_batch(learner.network, 400, masked=True))


def test_extreme_logits_ratios_and_noise_give_autograds_finite_gradient():
    learner, config = make()
    batch = random_batch(learner.network, 100, masked=True)
    batch.fields["log_prob"][0, :10] -= 100
    batch.fields["advantage"][0, :10] = 1
    learner.network.actions.log_std.data[0] = 5
    learner.network.head.bias.data[[2, 3, 22, 23]] = torch.tensor([1000.0, -1000.0, 1000.0, -1000.0])
    assert_same_gradient(learner, config, batch)


def test_a_whole_update_ends_where_autograds_does():
    def weights(eager):
        learner, config = make(algorithm={"epochs": 2, "minibatches": 3, "max_grad_norm": 0.1})
        metrics = Updater(learner, config).update(random_batch(learner.network, 200), eager)
        return learner.optimiser.weights, metrics

    (ours, our_metrics), (theirs, their_metrics) = weights(False), weights(True)
    assert not torch.equal(ours, theirs), "both took the same path"
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-4)
    assert our_metrics == pytest.approx(their_metrics, rel=1e-3, abs=1e-5)


def sample(policy, observation, mask):
    sampler, count = FusedSampler(policy, 1), len(observation)
    noise = sampler.noise(count)
    rows = Rows(observation.numpy(), mask.numpy(), noise, np.empty_like(noise), *np.empty((2, count), np.float32))
    return sampler(rows), *map(torch.from_numpy, rows[3:])


@torch.no_grad()
@pytest.mark.parametrize("actions", ACTIONS, ids=str)
def test_log_probabilities_and_values_equal_torchs(actions):
    policy = make(actions)[0].network
    observation, mask = 30 * torch.randn(201, 17), random_mask(policy, 201)
    sound, action, log_prob, value = sample(policy, observation, mask)
    expected = policy(Inputs(policy.normalise({VECTOR: observation}), mask))
    assert sound
    torch.testing.assert_close(log_prob, expected.distribution.log_prob(action), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(value, expected.value, rtol=1e-4, atol=1e-5)


@torch.no_grad()
def test_samples_follow_the_distribution_and_the_mask():
    policy, count = make()[0].network, 40_000
    observation, mask = torch.randn(1, 17), random_mask(policy, 1)
    _, action, _, _ = sample(policy, observation.repeat(count, 1), mask.repeat(count, 1))
    expected, _ = policy.act(Inputs(policy.normalise({VECTOR: observation}), mask))
    seen = policy.actions.one_hot(action).mean(0)
    options = expected.probabilities[..., 0][~policy.actions.padding[..., 0]]
    torch.testing.assert_close(
        seen, torch.cat([options, expected.bits[0].sigmoid(), expected.mean[0]]), rtol=0, atol=0.02
    )
    torch.testing.assert_close(action[:, -3:].std(0), expected.log_std.exp(), rtol=0.02, atol=0)
    assert not seen[: mask.shape[1]][~mask[0]].any()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("output", [0, 5, 23, 28, "value"])
def test_any_invalid_output_is_noticed(output, bad):
    policy = make()[0].network
    (policy.value_head.bias if output == "value" else policy.head.bias[output]).data.fill_(bad)
    assert not sample(policy, torch.randn(3, 17), torch.ones(3, 27, dtype=torch.bool))[0]


@pytest.mark.parametrize("network", [{"memory": "gru"}, {"activation": "gelu"}, {"hidden": [2048, 2048]}], ids=str)
def test_other_networks_are_left_to_autograd(network):
    assert fusion(*policy_and_config()).updates
    assert not any(fusion(*policy_and_config(**network)))


def test_a_kernel_runs_where_no_cache_can_be_written(monkeypatch):
    def refuse(_):
        raise PermissionError

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", refuse)
    doubled = compiling.entry(lambda x: 2 * x)
    assert (doubled(21), doubled.stats.cache_path) == (42, None)


def test_a_rollouts_team_values_equal_torchs(tmp_path, monkeypatch):
    value_team, pairs = FusedPlay.value_team, []

    def both_ways(play):
        assert value_team(play)
        rollout = play._rollout
        pairs.append((rollout.value.clone(), rollout.baseline.clone(), rollout))
        rollout.value[:-1] = rollout.baseline[:] = torch.nan
        return False  # So torch does it again.

    monkeypatch.setattr(FusedPlay, "value_team", both_ways)
    surefoot.train("soccer", tmp_path, steps=512, num_envs=8, quiet=True)
    value, baseline, rollout = pairs[-1]
    torch.testing.assert_close((value, baseline), (rollout.value, rollout.baseline), rtol=1e-4, atol=1e-5)
