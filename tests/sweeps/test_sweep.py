import json
import signal
import sys
from pathlib import Path

import pytest

import surefoot
from surefoot.sweeps import hosts, job, search
from surefoot.sweeps.ledger import Ledger
from tests.processes import COMMAND, assert_gone, output_of, posix, running, sealed, wait_until
from tests.projects import TINY, files_in
from tests.toys import HERE, Counter, metrics, summary

SMALL = ["num_envs=4", "rollout_steps=16", "network.hidden=[8]", "eval.episodes=2"]
COUNTER = [f"{HERE}:Counter", "steps=256", *SMALL]
"""Its return is 1 + 2 + ... + env.length, whatever the policy."""


@pytest.fixture
def in_process(monkeypatch):
    """Jobs without the seconds that a process takes to start. Gives the orders."""
    orders = []

    def start(_, order):
        orders.append(order)
        return job.work(order.source, order.settings, Path(order.run), order.share)

    monkeypatch.setattr(hosts.Here, "start", start)
    monkeypatch.setattr(hosts.Here, "answer", lambda _, answer: answer)
    monkeypatch.setattr(hosts.Here, "stop", lambda *_: None)
    monkeypatch.setattr("surefoot.sweeps.sweep.POLL_SECONDS", 0)
    return orders


def test_a_grid_ends_with_a_table_and_settings_that_repeat_the_best_run(command, in_process):
    words = ["gym:Pendulum-v1", "algorithm.learning_rate=1e6,1e-3", "seed=0,1", "steps=1024", *SMALL, "--out", "s"]
    status, output, _ = command("sweep", *words)
    head, best, worst = output.splitlines()[-5:-2]
    assert (status, "over seeds" in head, best.split()[:2]) == (0, True, ["1", "0.001"])
    assert "diverged in 2 of 2 seeds: divergence" in worst
    again = surefoot.train("s/best.yaml", "again", quiet=True)
    assert again.summary["weights_sha256"] == summary("s/001-seed0")["weights_sha256"]
    trial = json.loads(command("sweep", *words, "--resume", "--json")[1])["trials"][0]
    first, second = (surefoot.evaluate(run["path"])["return"] for run in trial["runs"])
    assert (trial["mean"], trial["deviation"]) == pytest.approx(((first + second) / 2, abs(first - second) / 2**0.5))
    assert len(in_process) == 4


def test_a_search_prunes_and_a_trial_that_survives_is_the_unbroken_run(command, in_process, monkeypatch):
    monkeypatch.setattr(search, "UNPRUNED_TRIALS", 1)
    words = ["cartpole", "env.episode_length=2..8", "steps=256", *SMALL, "--trials", "6", "--jobs", "1", "--json"]
    result = json.loads(command("sweep", *words)[1])
    best, worst = result["trials"][0], result["trials"][-1]
    assert best["mean"] == best["settings"]["env.episode_length"] == max(each["mean"] for each in result["trials"])
    assert (worst["status"], summary(worst["runs"][0]["path"])["steps"]) == ("pruned", 64)
    whole = surefoot.train(result["best"], "whole", quiet=True)
    assert whole.summary["weights_sha256"] == summary(best["runs"][0]["path"])["weights_sha256"]


def test_a_failed_trial_is_recorded_and_tried_again_on_resume(command, in_process):
    words = [*COUNTER, "algorithm.minibatches=1,999", "--resume"]
    for _ in range(2):
        status, output, _ = command("sweep", *words)
        assert (status, "failed: algorithm.minibatches=999" in output) == (0, True)
    assert [order.settings["algorithm.minibatches"] for order in in_process] == [1, 999, 999]


def test_another_sweep_is_not_overwritten(command, in_process):
    assert command("sweep", *COUNTER, "env.length=1,2", "--out", "s")[0] == 0
    for flags, named in [([], "holds another sweep"), (["--resume"], "env.length=1,2")]:
        status, _, error = command("sweep", *COUNTER, "env.length=3,4", "--out", "s", *flags)
        assert (status, named in error) == (2, True)
    Path("s/000-seed0-kept").mkdir()
    again = [*COUNTER, "env.length=3,4", "--out", "s", "--force", "--minimize", "--json"]
    assert [trial["mean"] for trial in json.loads(command("sweep", *again)[1])["trials"]] == [6, 10]
    assert Path("s/000-seed0-kept").exists()


@pytest.mark.parametrize("lengths", ["1..4", "1,2,3,4"])
def test_a_search_that_is_given_more_trials_repeats_no_settings(lengths, command, in_process):
    words = [*COUNTER, f"env.length={lengths}", "--resume", "--json"]
    assert command("sweep", *words, "--trials", "2")[0] == 0
    trials = json.loads(command("sweep", *words, "--trials", "9")[1])["trials"]
    assert sorted(trial["settings"]["env.length"] for trial in trials) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["algorithm.gama=0.9,0.99"], "Did you mean algorithm.gamma?"),
        (["algorithm.gamma=0.9,1.5"], "algorithm.gamma=1.5"),
        (["algorithm.gamma=0.9..1.5"], "algorithm.gamma=1.5"),
        (["steps=100"], "Nothing varies"),
        (["seed=0,1", "--trials", "20000"], "limit"),
        (["algorithm.gamma=0.9..0.99"], "[optuna]"),
        (["seed=0,1", "--ray"], "[ray]"),
    ],
    ids=str,
)
def test_bad_input_exits_2_and_writes_nothing(words, named, command, tmp_path, monkeypatch):
    for module in ("optuna", "ray"):
        monkeypatch.setitem(sys.modules, module, None)
    status, _, error = command("sweep", "cartpole", *words)
    assert (status, named in error, list(tmp_path.iterdir())) == (2, True, [])


@posix
@pytest.mark.slow
def test_a_killed_sweep_leaves_no_job_and_goes_on_where_it_was(tmp_path):
    sweep = [COMMAND, "sweep", f"{HERE}:Counter", *SMALL, "minutes=0.001,600", "--jobs", "1", "--out", tmp_path]
    with running(*sweep) as process:
        wait_until((tmp_path / "001-seed0" / "summary.json").exists, process)
        jobs = process.children(recursive=True)
        process.kill()
        assert_gone(jobs)
    assert summary(tmp_path / "001-seed0")["status"] == "interrupted"
    log = (tmp_path / "000-seed0" / "output.log").read_bytes()
    with running(*sweep, "--resume") as process:
        wait_until(lambda: "Resuming" in (tmp_path / "001-seed0" / "output.log").read_text(), process)
        process.send_signal(signal.SIGINT)
        output = output_of(process)
    statuses = [trial.status for trial in Ledger.read(tmp_path).trials]
    assert (process.returncode, statuses) == (130, ["done", "running"]), output
    assert (tmp_path / "000-seed0" / "output.log").read_bytes() == log


@pytest.mark.slow
def test_jobs_run_on_ray_and_save_when_the_sweep_is_stopped(tmp_path):
    sweep = [COMMAND, "sweep", f"{HERE}:Counter", *SMALL, "env.length=3", "minutes=0.001,600", "--jobs", "1", "--ray"]
    in_the_background = ["sh", "-c", 'trap "" INT; exec "$@"', "sh"]
    with running(*sealed(*in_the_background, *sweep, "--out", tmp_path)) as process:
        wait_until((tmp_path / "001-seed0" / "summary.json").exists, process)
        process.send_signal(signal.SIGINT)
        output = output_of(process)
    assert (process.returncode, summary(tmp_path / "001-seed0")["status"]) == (130, "interrupted"), output
    assert Ledger.read(tmp_path).trials[0].mean("return", 0) == 6


class Snake(Counter):
    """Reports a `return` of its own. If `flaky`, every other episode is cut before it can report its cost."""

    def __init__(self, length=3, flaky=False):
        super().__init__(length)
        self.flaky, self.episodes = flaky, 0

    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        self.episodes += truncated
        costly = self.episodes % 2
        reward = float("nan") if truncated and costly and self.flaky else reward
        return observation, reward, terminated, truncated, {"return": -self.length, "cost": costly}


def test_an_envs_own_return_does_not_rank_the_trials(command, in_process):
    words = ["sweep", f"{__file__}:Snake", "steps=0", *SMALL, "env.length=2,3", "--json", "--resume"]
    assert [trial["mean"] for trial in json.loads(command(*words)[1])["trials"]] == [6, 3]
    assert [trial["mean"] for trial in json.loads(command(*words, "--metric", "env/return")[1])["trials"]] == [-2, -3]
    lines = [line.split()[:2] for line in command("eval", "runs/Snake-sweep/001-seed0")[1].splitlines()]
    assert (["return", "6"] in lines, ["env/return", "-3"] in lines) == (True, True)


def test_a_fault_does_not_win_a_sweep(command, in_process):
    words = [f"{__file__}:Snake", "steps=0", "num_envs=2", "eval.episodes=4", "env.length=40", "env.flaky=true,false"]
    trials = json.loads(command("sweep", *words, "--metric", "cost", "--minimize", "--json")[1])["trials"]
    assert [(trial["settings"]["env.flaky"], trial["cut_share"]) for trial in trials] == [(False, 0), (True, 0.5)]


def test_a_run_that_pauses_at_a_rung_keeps_the_schedule_of_the_whole(tmp_path):
    settings = {**TINY, "steps": 128, "threads": 1}
    for share in search.Optuna.rungs:
        job.work(f"{HERE}:Counter", settings, tmp_path / "paused", share)
        assert summary(tmp_path / "paused")["steps"] == 128 * share
    runs = (tmp_path / "paused", surefoot.train(f"{HERE}:Counter", tmp_path / "whole", **settings))
    paused, whole = ([row["agent/learning_rate"] for row in metrics(run)] for run in runs)
    assert paused == whole


def test_force_deletes_only_the_files_of_the_sweep_that_is_meant(command, in_process):
    first, second = (["sweep", *COUNTER[:1], "steps=0", *SMALL, f"env.length={each}"] for each in ("1,2", "3,4"))
    assert command(*first)[0] == command(*second)[0] == 0
    Path("runs/Counter-sweep-2/000-seed0/notes.txt").write_text("mine")
    before = files_in(Path("runs/Counter-sweep"))
    assert json.loads(command(*second, "--force", "--json")[1])["path"] == str(Path("runs/Counter-sweep-2"))
    assert files_in(Path("runs/Counter-sweep")) == before
    assert Path("runs/Counter-sweep-2/000-seed0/notes.txt").read_text() == "mine"
    assert surefoot.evaluate(surefoot.train("runs/Counter-sweep-2/best.yaml", "best"))["length"] == 4


@pytest.mark.parametrize("clip", ["0.1", "0.2,0.1"])
def test_a_key_that_one_of_the_algorithms_lacks_is_refused_before_any_trial(clip, command, tmp_path):
    words = ["algorithm.name=ppo,dqn", f"algorithm.clip_range={clip}", "--out", str(tmp_path / "sweep")]
    status, _, error = command("sweep", "cartpole", *words)
    assert (status, "does not apply to algorithm.name=dqn" in error) == (2, True)
    assert not (tmp_path / "sweep").exists()
