"""Starting, resuming and evaluating a run."""

import errno
import os
import runpy
from pathlib import Path
from unittest.mock import ANY

import numpy as np
import pytest
import torch

import surefoot
from surefoot.rollouts.evaluation import interval
from surefoot.runs.checkpoints import find_checkpoint
from surefoot.runs.folder import RunFolder
from tests.presets import PRESETS, small_run
from tests.toys import HERE, Counter, metrics, summary

SMALL = small_run("cartpole")


def without_clocks(rows):
    return [{key: value for key, value in row.items() if "second" not in key} for row in rows]


@pytest.mark.parametrize(("preset", "fused"), [*((preset, True) for preset in PRESETS), ("tag", False)])
def test_a_resumed_run_is_the_unbroken_one(preset, fused, tmp_path):
    whole = surefoot.train(preset, tmp_path / "whole", steps=1536, fused=fused, **small_run(preset))
    half = surefoot.train(preset, tmp_path / "halves", steps=768, fused=fused, **small_run(preset))
    resumed = surefoot.resume(half, steps=1536, quiet=True)
    assert half.summary["weights_sha256"] != resumed.summary["weights_sha256"] == whole.summary["weights_sha256"]
    assert without_clocks(metrics(resumed)) == without_clocks(metrics(whole))


def test_config_yaml_repeats_the_run_and_another_seed_does_not(tmp_path):
    first = surefoot.train("gym:Pendulum-v1", tmp_path / "first", steps=512, **SMALL)
    again, other = (surefoot.train(first.path / "config.yaml", tmp_path / f"{s}", seed=s, quiet=True) for s in (0, 1))
    assert other.summary["weights_sha256"] != again.summary["weights_sha256"] == first.summary["weights_sha256"]


def test_train_resume_starts_goes_on_and_then_does_nothing(tmp_path):
    runs = [surefoot.train("cartpole", tmp_path, steps=n, resume=True, **SMALL).summary for n in (256, 512, 512)]
    assert [(run["status"], run["updates"]) for run in runs] == [("done", 1), ("done", 2), ("done", 2)]
    assert runs[1]["weights_sha256"] == runs[2]["weights_sha256"]
    with pytest.raises(surefoot.UsageError, match="source=cartpole"):
        surefoot.train("tag", tmp_path, resume=True)


def test_a_resume_stretches_the_schedule_and_refuses_another_network(tmp_path):
    run = surefoot.train("cartpole", tmp_path, steps=512, num_envs=8, quiet=True)
    surefoot.resume(run, steps=2048, quiet=True)
    rates = [row["agent/learning_rate"] for row in metrics(run)]
    assert rates[0] > rates[2] > rates[1] > rates[-1] > 0
    with pytest.raises(surefoot.UsageError, match=r"network\.hidden"):
        surefoot.resume(run, network={"hidden": [8]})


def test_a_resume_that_does_not_fit_the_weights_changes_nothing(tmp_path):
    run = surefoot.train("tag-grid", tmp_path, steps=256, **SMALL)
    with pytest.raises(surefoot.UsageError, match="other spaces"):
        surefoot.resume(run, env={"num_taggers": 2})
    assert summary(run) == run.summary == surefoot.resume(run, quiet=True).summary | {"time_shares": ANY}


def test_a_foreign_env_says_what_restarts(tmp_path, capsys):
    run = surefoot.train("gym:CartPole-v1", tmp_path, steps=256, **SMALL)
    assert surefoot.resume(run, steps=512).summary["steps"] == 512
    assert "Episodes under way restart" in capsys.readouterr().out


def test_a_resume_past_a_damaged_checkpoint_arrives_at_the_same_weights(tmp_path, caplog):
    run = surefoot.train("cartpole", tmp_path, steps=1024, checkpoint={"every_steps": 512}, **SMALL)
    (find_checkpoint(run).path / "policy.safetensors").write_bytes(b"")
    assert surefoot.resume(run, quiet=True).summary["weights_sha256"] == run.summary["weights_sha256"]
    assert "damaged" in caplog.text
    assert [row["update"] for row in metrics(run)] == [1, 2, 3, 4]


def test_a_full_disk_is_named_and_the_run_goes_on_afterwards(tmp_path, monkeypatch):
    run = surefoot.train("cartpole", tmp_path, steps=256, **SMALL)

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(surefoot.StorageError, match="No space left"):  # noqa: PT012
        patch.setattr(os, "fsync", full)
        surefoot.resume(run, steps=512, quiet=True)
    assert (find_checkpoint(run).step, summary(run)["status"]) == (256, "failed")
    assert surefoot.resume(run, quiet=True).summary["steps"] == 512


@pytest.mark.parametrize(
    ("fault", "workers", "message"),
    [
        ("raise", 0, r"(?s)lost its licence.*toys\.py|toys\.py.*lost its licence"),
        ("raise", 1, "lost its licence"),
        ("die", 1, "status 9"),
    ],
)
def test_an_env_that_keeps_raising_or_dying_stops_the_run(fault, workers, message, tmp_path):
    settings = SMALL | {"steps": 512, "env_workers": workers, "env": {"fault": fault, "every": 1}}
    with pytest.raises(surefoot.EnvError, match=message):
        surefoot.train(f"{HERE}:Faulty", tmp_path, **settings)
    assert (find_checkpoint(tmp_path).step, summary(tmp_path)["status"]) == (0, "failed")


def test_two_writers_are_refused(tmp_path):
    run = surefoot.train("cartpole", tmp_path, steps=256, **SMALL)
    with RunFolder(tmp_path).locked():
        for second in (lambda: surefoot.resume(run), lambda: surefoot.train("cartpole", tmp_path, force=True)):
            with pytest.raises(surefoot.UsageError, match="Another process"):
                second()
    assert find_checkpoint(run).step == 256


def test_force_replaces_only_a_runs_own_files_and_only_once_the_new_run_can_start(tmp_path):
    surefoot.train("cartpole", tmp_path, steps=512, **SMALL)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(surefoot.UsageError, match="Nowhere"):
        surefoot.train("gym:Nowhere-v0", tmp_path, force=True)
    assert find_checkpoint(tmp_path).step == 512
    surefoot.train("cartpole", tmp_path, steps=256, force=True, **SMALL)
    assert (find_checkpoint(tmp_path).step, len(metrics(tmp_path))) == (256, 1)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_folder_of_the_users_own_is_never_overwritten(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(surefoot.UsageError, match="not a run"):
        surefoot.train("cartpole", tmp_path, force=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_target_return_ends_the_run(tmp_path):
    assert surefoot.train(Counter, tmp_path, target_return=6, **SMALL).summary["updates"] == 2  # 100 episodes.


def test_evaluation_during_training_changes_nothing_and_picks_the_best(tmp_path):
    settings = {**SMALL, "steps": 2048, "algorithm.learning_rate": 0.05}
    plain = surefoot.train("cartpole", tmp_path / "plain", **settings)
    run = surefoot.train("cartpole", tmp_path / "run", eval={"every_steps": 256, "episodes": 8}, **settings)
    assert run.summary["weights_sha256"] == plain.summary["weights_sha256"]
    scores = [row["eval/return"] for row in metrics(run)]
    assert surefoot.evaluate(run, checkpoint="best")["return"] == max(scores) > min(scores)


def test_evaluation_does_not_favour_short_episodes_and_stops_endless_ones(tmp_path):
    lengths = iter([1, 1, 1, 50, 1, 10**9])
    run = surefoot.train(lambda: Counter(next(lengths)), tmp_path, steps=0, num_envs=2, quiet=True)
    assert surefoot.evaluate(run, episodes=4)["length"] == 25.5
    endless = surefoot.evaluate(run, episodes=2, eval={"max_steps": 64})
    assert (endless["length"], endless["unfinished_episodes"]) == (32.5, 1)


def test_intervals_match_the_textbook():
    assert interval(np.array([1.0] * 8 + [0.0] * 2), is_rate=True) == pytest.approx([0.4902, 0.9433], abs=1e-4)
    assert interval(np.array([1.0, 3.0]), is_rate=False) == pytest.approx([2 - 1.96, 2 + 1.96], abs=1e-3)


def test_the_callers_torch_is_left_as_it_was(tmp_path):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    surefoot.load(surefoot.train("cartpole", tmp_path, steps=256, threads=2, **SMALL))
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads


def test_a_loaded_policy_refuses_observations_that_are_not_its_own(tmp_path):
    agent = surefoot.load(surefoot.train("cartpole", tmp_path, steps=0, **SMALL))
    with pytest.raises(surefoot.UsageError, match=r"shape \(3,\)"):
        agent.act([0, 0, 0])
    with pytest.raises(surefoot.NumericalFault, match=r"observation\[1\]"):
        agent.act([0, np.nan, 0, 0])


def test_the_example_env_checks_itself(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "own_batch_env.py"), run_name="__main__")
    assert "keeps the contract" in capsys.readouterr().out


@pytest.mark.parametrize(("fused", "during"), [(True, 1), (False, 2)])
def test_torch_leaves_the_cores_to_the_kernels_and_the_caller_gets_its_threads_back(fused, during, tmp_path):
    before, seen = torch.get_num_threads(), []
    settings = {"steps": 1, "num_envs": 8, "threads": 2, "fused": fused, "quiet": True}
    surefoot.train("cartpole", tmp_path, callback=lambda row: seen.append(torch.get_num_threads()), **settings)
    assert (seen, torch.get_num_threads()) == ([during], before)
