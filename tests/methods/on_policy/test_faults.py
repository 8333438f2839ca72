"""Each row of the guard's table, with the fault planted."""

import itertools
import linecache

import gymnasium as gym
import numpy as np
import pytest
import torch

import surefoot
from surefoot.api.check_env import find_faults
from surefoot.api.replay import replay_update
from surefoot.fused.sampling import FusedSampler
from surefoot.methods.on_policy.fused_gradient import FusedUpdate
from surefoot.methods.on_policy.trainer import OnPolicy
from surefoot.policy.network import Policy
from surefoot.rollouts.collector import Collector
from surefoot.runs.checkpoints import find_checkpoint
from surefoot.tasks.cartpole.env import CartPole
from surefoot.updates.update import Updater
from tests.presets import small_run
from tests.toys import HERE, Counter, Faulty, Masked, assert_checkpoints_finite, causes, incidents, metrics, summary

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")
SMALL = small_run("cartpole")
BY_TORCH = {**SMALL, "fused": False}
both_paths = pytest.mark.parametrize("fused", [True, False])


@pytest.fixture(params=["at once", "deferred"])
def either_timing(request, monkeypatch):
    """Runs a test also the way that a GPU does: flags first, and the search in a second pass."""
    for owner in (Collector, Updater) if request.param == "deferred" else ():
        monkeypatch.setattr(owner, "defers", property(lambda _: True, lambda *_: None), raising=False)


def on_calls(monkeypatch, owner, name, calls, spoil):
    original, count = getattr(owner, name), itertools.count(1)

    def patched(*arguments, **keywords):
        result = original(*arguments, **keywords)
        return spoil(result) if next(count) in calls else result

    monkeypatch.setattr(owner, name, patched)


@pytest.mark.parametrize("fault", ["observation", "reward"])
def test_a_fault_on_one_step_in_1000_is_named_and_cartpole_is_still_learned(fault, tmp_path):
    settings = {"steps": 5e4, "rollout_steps": 64, "num_envs": 32, "checkpoint.every_seconds": 1}
    run = surefoot.train(Faulty, tmp_path, env={"fault": fault}, quiet=True, **settings)
    (incident,) = incidents(run)
    assert (incident["cause"], incident["count"], run.summary["cut_episodes"]) == (f"bad-{fault}", 32, 32)
    assert incident["evidence"]["field"] == ("reward" if fault == "reward" else "observation[2]")
    assert_checkpoints_finite(run)
    assert surefoot.evaluate(run, episodes=16)["return"] > 300


def test_an_incident_says_where_and_the_summary_and_eval_count_the_cuts(tmp_path, capsys):
    run = surefoot.train(Faulty, tmp_path, env={"every": 5}, guard={"max_fault_rate": 1}, steps=64, rollout_steps=4 * 4)
    (incident,) = incidents(run)
    assert incident["message"] == "The reward was NaN in env 0, episode 1, step 5."
    assert "np.inf) - np.inf" in linecache.getline(incident["origin"]["file"], incident["origin"]["line"])
    assert "48 of 48 episodes were cut" in capsys.readouterr().out
    result = surefoot.evaluate(run, episodes=3)
    assert (result["cut_episodes"], result["return"], run.summary["return"]) == (3, None, None)


def test_a_fault_reward_ends_the_episode(tmp_path):
    guard = {"fault_reward": -10, "max_fault_rate": 1}
    run = surefoot.train(Faulty, tmp_path, env={"fault": "none", "every": 5}, guard=guard, steps=256, **SMALL)
    assert (causes(run), run.summary["return"]) == (["bad-reward"], 4 - 10)


def test_an_empty_mask_is_a_fault(tmp_path):
    run = surefoot.train(Masked, tmp_path, env={"empty_every": 30}, steps=512, **SMALL)
    assert causes(run) == ["empty-action-mask"]


def spoiled_starts(every):
    class Spoiled(Counter):
        resets = 0

        def reset(self, **options):
            self.resets += 1
            observation, info = super().reset(**options)
            return observation + (np.nan if self.resets % every == 0 else 0), info

    return Spoiled


def test_a_bad_start_costs_no_episode(tmp_path):
    run = surefoot.train(spoiled_starts(every=9), tmp_path, steps=512, **SMALL)
    assert (causes(run), run.summary["cut_episodes"], run.summary["return"]) == (["bad-observation"], 0, 6)


@pytest.mark.parametrize(
    ("source", "settings", "reason"),
    [
        (Faulty, {"env.every": 3}, "guard.max_fault_rate"),
        (Faulty, {"env.every": 40, "guard.on_fault": "stop"}, "on_fault is stop"),
        (spoiled_starts(every=1), {}, "resetting the env did not help"),
    ],
)
def test_the_run_stops_when_it_should(source, settings, reason, tmp_path):
    with pytest.raises(surefoot.NumericalFault, match=reason):
        surefoot.train(source, tmp_path, steps=4096, **SMALL, **settings)
    assert summary(tmp_path)["status"] == "fault"
    assert reason in incidents(tmp_path)[-1]["action"]


def test_a_fault_in_a_compiled_env_is_cut(either_timing, tmp_path, monkeypatch):
    def step(env, original=CartPole.step):
        original(env)
        env.everyone.observation[env.s.time == 30, 0, 1] = np.inf

    monkeypatch.setattr(CartPole, "step", step)
    run = surefoot.train("cartpole", tmp_path, steps=2048, **SMALL)
    assert causes(run) == ["bad-observation"]
    assert incidents(run)[0]["count"] == run.summary["cut_episodes"] > 0
    assert incidents(run)[0]["evidence"]["episode_step"] == 30


@pytest.mark.parametrize("noise", [[[[-3.0], [4.0]]], [[[0.2], [0.2]]], [[[np.nan], [1.0]]]])
def test_probabilities_that_are_valid_when_recomputed_cost_nothing(noise, either_timing, tmp_path, monkeypatch):
    clean = surefoot.train("cartpole", tmp_path / "clean", steps=1024, **BY_TORCH)
    on_calls(monkeypatch, torch, "softmax", {50}, lambda result: torch.tensor(noise).expand_as(result))
    run = surefoot.train("cartpole", tmp_path / "run", steps=1024, **BY_TORCH)
    assert causes(run) == ["transient-corruption"]
    assert run.summary["weights_sha256"] == clean.summary["weights_sha256"]


def test_outputs_that_stay_invalid_roll_the_policy_back(tmp_path, monkeypatch):
    on_calls(monkeypatch, Policy, "forward", {50, 51}, lambda result: result._replace(value=result.value * np.nan))
    run = surefoot.train("cartpole", tmp_path, steps=1024, **BY_TORCH)
    (incident,) = incidents(run)
    assert "value estimates held NaN" in incident["message"]
    assert "Rolled agent back" in incident["action"]


def before_call(monkeypatch, owner, name, call, spoil):
    original, count = getattr(owner, name), itertools.count(1)

    def patched(self, *arguments):
        if next(count) == call:
            spoil(self)
        return original(self, *arguments)

    monkeypatch.setattr(owner, name, patched)


def test_the_fast_samplers_corrupted_memory_costs_nothing(tmp_path, monkeypatch):
    clean = surefoot.train("cartpole", tmp_path / "clean", steps=1024, **SMALL)
    before_call(monkeypatch, FusedSampler, "__call__", 50, lambda sampler: sampler._mlp.forward.fill(np.nan))
    run = surefoot.train("cartpole", tmp_path / "run", steps=1024, **SMALL)
    assert causes(run) == ["transient-corruption"]
    assert run.summary["weights_sha256"] == clean.summary["weights_sha256"]


@both_paths
def test_weights_that_go_bad_between_updates_are_rolled_back(fused, tmp_path, monkeypatch):
    def spoil(trainer):
        trainer.policies["agent"].head.weight.data[0, 0] = np.nan

    before_call(monkeypatch, OnPolicy, "collect", 3, spoil)
    run = surefoot.train("cartpole", tmp_path, steps=1024, fused=fused, **SMALL)
    (incident,) = incidents(run)
    assert (incident["cause"], incident["evidence"]["field"]) == ("divergence", "head.weight")
    assert "Rolled agent back" in incident["action"]
    assert_checkpoints_finite(run)


def test_a_bad_gradient_on_the_fast_path_is_computed_again_by_autograd(tmp_path, monkeypatch):
    on_calls(monkeypatch, FusedUpdate, "norm", {4}, lambda _: np.nan)
    run = surefoot.train("cartpole", tmp_path, steps=1024, **SMALL)
    assert causes(run) == ["transient-corruption"]
    assert all("agent/kl" in row for row in metrics(run))


@both_paths
def test_an_update_whose_loss_overflows_is_traced_and_skipped(fused, tmp_path):
    algorithm = {"value_coef": [[0, 1e38], [256, 0.5]], "normalize_rewards": False}
    run = surefoot.train("cartpole", tmp_path, steps=512, fused=fused, algorithm=algorithm, **SMALL)
    (incident,) = incidents(run)
    assert "Skipped this update" in incident["action"]
    assert ["agent/kl" in row for row in metrics(run)] == [False, True]


def singular_at_first(batch):
    kink = (batch.value - batch.value.detach()).abs().sqrt().mean()
    return batch.default_loss + kink if batch.entropy_coef > 0.9 else batch.default_loss


def test_a_bad_gradient_in_a_users_loss_is_traced_skipped_and_can_be_replayed(either_timing, tmp_path):
    algorithm = {"loss": singular_at_first, "entropy_coef": [[0, 1], [256, 0]]}
    run = surefoot.train("cartpole", tmp_path, steps=512, algorithm=algorithm, **SMALL)
    (incident,) = incidents(run)
    assert incident["cause"] == "singular-gradient"
    assert incident["origin"] == {"file": __file__, "line": singular_at_first.__code__.co_firstlineno + 1}
    assert ["agent/kl" in row for row in metrics(run)] == [False, True]
    assert replay_update(tmp_path / "incidents" / "0001").cause == "singular-gradient"


class Brittle(torch.nn.Module):
    def __init__(self, space):
        super().__init__()
        self.layer = torch.nn.Linear(4, 8)

    def forward(self, observation):
        return (self.layer(observation) * 0).sqrt()


def test_updates_that_keep_failing_in_a_users_encoder_stop_the_run_with_its_line(tmp_path):
    with pytest.raises(surefoot.NumericalFault, match="5 updates in a row") as error:
        surefoot.train("cartpole", tmp_path, steps=4096, **SMALL, **{"network.encoder": Brittle})
    assert "* 0).sqrt()" in str(error.value)
    assert_checkpoints_finite(tmp_path)


def test_a_float16_overflow_is_redone_in_float32(either_timing, tmp_path):
    settings = {"steps": 256, "algorithm.normalize_rewards": False, "algorithm.reward_scale": 1e5, **BY_TORCH}
    half = surefoot.train("cartpole", tmp_path / "half", precision="float16", **settings)
    full = surefoot.train("cartpole", tmp_path / "full", **settings)
    assert causes(half) == ["half-precision"]
    assert half.summary["weights_sha256"] == full.summary["weights_sha256"]


@both_paths
def test_a_learning_rate_of_a_million_stops_with_finite_checkpoints(fused, tmp_path):
    settings = {"fused": fused, "algorithm.learning_rate": 1e6, "checkpoint.every_seconds": 0}
    with pytest.raises(surefoot.NumericalFault, match="divergence"):
        surefoot.train("gym:Pendulum-v1", tmp_path, steps=4096, **SMALL, **settings)
    assert causes(tmp_path) == ["divergence"]
    assert_checkpoints_finite(tmp_path)
    assert find_checkpoint(tmp_path).weights("agent")["head.weight"].abs().max() < 1


def test_a_rollback_passes_over_the_newest_copy_and_the_learning_rate_climbs_back(tmp_path):
    rate = [[24 * 256, 1e-3], [25 * 256, 1e4], [26 * 256, 1e-3]]
    settings = {"algorithm.learning_rate": rate, "checkpoint": {"every_seconds": 0, "keep": 50}}
    run = surefoot.train("cartpole", tmp_path, steps=44 * 256, **SMALL, **settings)
    rates = [row.get("agent/learning_rate") for row in metrics(run)]
    assert [*rates[24:28], rates[-1]] == pytest.approx([1e-3, None, 5e-4, 5.25e-4, 1e-3])
    restored, older = (find_checkpoint(run, update * 256).weights("agent") for update in (26, 10))
    torch.testing.assert_close(restored, older, atol=0, rtol=0)


def test_without_the_guard_a_bad_number_still_reaches_no_checkpoint(tmp_path):
    with pytest.raises(surefoot.NumericalFault, match="no checkpoint was written"):
        surefoot.train(Faulty, tmp_path, steps=256, env={"every": 9}, guard={"enabled": False}, **SMALL)
    assert_checkpoints_finite(tmp_path)


@pytest.mark.parametrize(
    ("warning", "loss"),
    [
        ("policy-collapse", lambda batch: batch.entropy.mean()),
        ("runaway-growth", lambda batch: batch.default_loss * 10 ** (12 * batch.entropy_coef)),
    ],
)
def test_a_finite_but_ruined_run_gets_a_warning_and_no_incident(warning, loss, tmp_path, capsys):
    algorithm = {"loss": loss, "learning_rate": 0.1, "entropy_coef": [[2560, 0], [7680, 0.6]]}
    run = surefoot.train(Counter, tmp_path, steps=40 * 256, algorithm=algorithm, **SMALL)
    assert warning in [name for row in metrics(run) for name in row.get("warnings", [])]
    assert f"warning: {warning}" in capsys.readouterr().err
    assert incidents(run) == []


def out_of_bounds():
    env = Counter(length=200)
    env.action_space = gym.spaces.Box(-np.inf, np.inf)
    return env


@pytest.mark.parametrize(
    ("source", "words", "found"),
    [
        ("gym:CartPole-v1", [], []),
        (f"{HERE}:Faulty", ["env.every=100"], ["bad-reward"]),
        (f"{HERE}:Masked", ["env.empty_every=100"], ["empty-action-mask"]),
        (out_of_bounds, [], ["unbounded-action", "bad-observation"]),
    ],
)
def test_random_play_finds_what_is_wrong_with_an_env(source, words, found):
    assert [incident.cause for incident in find_faults(source, [*words, "num_envs=1"])] == found
