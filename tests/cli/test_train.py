import json
import signal
import subprocess
import sys
import time

import pytest

import surefoot
from surefoot.runs.checkpoints import Checkpoints
from tests.processes import COMMAND, posix
from tests.toys import Counter, metrics, summary

SMALL = ["num_envs=8", "rollout_steps=16", "network.hidden=[8]", "algorithm.epochs=1", "threads=1"]


def test_help_imports_nothing_heavy():
    code = "import sys, surefoot.cli; print(*{'torch', 'numpy', 'numba', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["tag", "num_env=4"], "Did you mean num_envs?"),
        (["tag", "num_envs=0"], "num_envs=0"),
        (["tag", "num_envs=1e10"], "num_envs"),
        (["tag", "num_envs=4e6", "env.num_runners=9999"], "Try num_envs="),
        (["cartpole", "rollout_steps=1e6", "num_envs=1e5"], "Try num_envs="),
        (["gym:CartPole-v1", "num_envs=1e6"], "num_envs"),
        (["cartpole", "num_envs=2", "rollout_steps=2", "algorithm.minibatches=5"], "algorithm.minibatches=5"),
        (["gym:CartPol-v1"], "CartPol"),
        (["gym:CartPole-v1", "env.gravity=1"], "gravity"),
        (["gym:CartPole-v1", "env.wrappers=[TimeLimt]"], "Did you mean TimeLimit?"),
        (["tagg"], "Did you mean tag?"),
        (["missing.yaml"], "missing.yaml"),
        (["missing.py:make"], "missing.py"),
        (["os:getcwd"], "returned a str"),
        (["tag", "policies.runner.train=false"], "Did you mean runners?"),
        (["tag", "policies.taggers.train=false"], "none is left to train"),
        (["gym:CartPole-v1", "network.encoder=os:getcwd"], "network.encoder"),
        (["cartpole", "init_from=nowhere"], "init_from"),
        (["cartpole", "device=cuda:9"], "device=cpu"),
    ],
    ids=str,
)
def test_bad_input_exits_2_names_the_key_and_writes_nothing(words, named, command, tmp_path):
    status, _, error = command("train", *words)
    assert (status, list(tmp_path.iterdir())) == (2, [])
    assert named in error


def test_another_run_is_not_overwritten_and_default_folders_are_fresh(command, tmp_path):
    for _ in range(2):
        assert command("train", "cartpole", "steps=128", *SMALL)[0] == 0
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    status, _, error = command("train", "tag", "--out", "runs/cartpole-2")
    assert (status, "--out runs/cartpole-2 holds another run" in error) == (2, True)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_a_file_from_windows_trains_to_the_same_weights(command, tmp_path):
    clean = "source: cartpole\nsteps: 256\nalgorithm:\n  learning_rate: 0.0003\n"
    (tmp_path / "clean.yaml").write_text(clean)
    (tmp_path / "odd.yaml").write_bytes(clean.replace("0.0003", "3e-4").replace("\n", "\r\n").encode("utf-8-sig"))
    for name in ("clean", "odd"):
        command("train", f"{name}.yaml", *SMALL)
    assert summary("runs/odd")["weights_sha256"] == summary("runs/clean")["weights_sha256"]


def test_a_numerical_fault_exits_3(command):
    status, _, error = command("train", "gym:Pendulum-v1", "algorithm.learning_rate=1e6", *SMALL)
    assert (status, "surefoot explain divergence" in error) == (3, True)


def test_eval_plays_either_side_against_any_opponent(command):
    command("train", "tag-grid", "env.grid_length=100", "steps=128", "--out", "run", *SMALL)

    def tagged(*words):
        return json.loads(command("eval", "run", "--json", "--episodes", "20", *words)[1])["metrics"]

    hunted = tagged("--as", "runner", "--opponent", "scripted")
    assert hunted["tagged"] == hunted["loss_rate"] > 0.5 > tagged("--opponent", "random")["win_rate"]
    assert tagged("--opponent", "run") == tagged()
    assert "95% interval" in command("eval", "run", "--episodes", "2")[1]
    for words, named in [(["--as", "x"], "taggers, runners"), (["--checkpoint", "5"], "0, 128"), (["a=1"], "key a")]:
        status, _, error = command("eval", "run", *words)
        assert (status, named in error) == (2, True)


class Chatty(Counter):
    def step(self, action):
        print("stepping")
        return super().step(action)


def test_json_output_holds_nothing_else(command):
    surefoot.train(Chatty, "run", steps=0, quiet=True)
    result = json.loads(command("eval", "run", "--json", "--episodes", "3")[1])
    assert (result["episodes"], result["return"], result["length"]) == (3, 6, 3)
    assert result["metrics"] == {"score": 7, "solved": 1}


def started(out, *words):
    """A run that saves after every update, once it has made a few."""
    words = ["train", "cartpole", "--out", out, "steps=1e9", "checkpoint.every_seconds=0", *SMALL, *words]
    process = subprocess.Popen([COMMAND, *words], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    while not any(int(path.name) > 512 for path in Checkpoints(out).paths()):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    return process


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_exits(number, tmp_path):
    process = started(tmp_path)
    process.send_signal(number)
    assert "surefoot resume" in process.communicate()[1]
    assert (process.returncode, summary(tmp_path)["status"]) == (128 + number, "interrupted")
    assert Checkpoints(tmp_path).find().step == metrics(tmp_path)[-1]["step"]


@posix
def test_a_kill_during_a_save_costs_not_one_bit(command, tmp_path):
    process, killed = started(tmp_path / "killed", "schedule_steps=1e9"), tmp_path / "killed"
    while True:
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.002)
        if any((killed / "checkpoints" / ".partial").glob("*")):
            break
        process.send_signal(signal.SIGCONT)
        time.sleep(0.002)
    process.kill()
    process.communicate()
    steps = f"steps={Checkpoints(killed).find().step + 512}"
    assert command("resume", killed, steps)[0] == 0
    command("train", "cartpole", "--out", "whole", steps, "schedule_steps=1e9", *SMALL)
    assert summary(killed)["weights_sha256"] == summary("whole")["weights_sha256"]
