"""Whatever ends a run early, its last sound state is on disk, and the message says what is there."""

import itertools
import signal
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

import surefoot
from surefoot.runs.checkpoints import find_checkpoint
from surefoot.tasks.cartpole.env import CartPole
from tests.toys import Counter, causes, metrics, summary

SHORT = {"num_envs": 2, "rollout_steps": 16, "algorithm.minibatches": 2, "network.hidden": [8], "quiet": True}
UPDATE = 32


def failing(fails, how):
    clock = itertools.count(1)
    return lambda: gym.wrappers.TransformReward(Counter(), lambda reward: how() if fails(next(clock)) else reward)


def lose_licence():
    raise RuntimeError("the simulator lost its licence")


def test_a_stop_by_the_guard_saves_the_last_update(tmp_path):
    with pytest.raises(surefoot.NumericalFault, match="checkpoint of step 96 is sound"):
        surefoot.train(failing(lambda step: step > 100, lambda: np.nan), tmp_path, **SHORT, guard={"on_fault": "stop"})
    assert (find_checkpoint(tmp_path).step, summary(tmp_path)["status"]) == (96, "fault")


def test_a_stop_in_the_middle_of_a_presets_rollout_can_be_resumed(tmp_path, monkeypatch):
    calls, step = itertools.count(1), CartPole.step
    with monkeypatch.context() as patch:
        patch.setattr(CartPole, "step", lambda env: step(env) if next(calls) < 40 else lose_licence())
        with pytest.raises(surefoot.EnvError, match="checkpoint of step 64 is sound"):
            surefoot.train("cartpole", tmp_path, steps=4 * UPDATE, **SHORT)
    assert surefoot.resume(tmp_path, quiet=True).summary["steps"] == 4 * UPDATE


def test_an_error_in_a_users_loss_saves_no_part_of_its_update(tmp_path):
    calls = itertools.count(1)

    def loss(batch):
        return batch.default_loss if next(calls) < 2 * 16 + 5 else 1 / 0

    settings = {
        **SHORT,
        "schedule_steps": 1000,
        "fused": False,
        "algorithm.epochs": 8,
        "algorithm.normalize_rewards": False,
    }
    with pytest.raises(ZeroDivisionError):
        surefoot.train("cartpole", tmp_path / "run", **settings, **{"algorithm.loss": loss})
    whole = surefoot.train("cartpole", tmp_path / "whole", steps=2 * UPDATE, **settings)
    assert summary(tmp_path / "run")["weights_sha256"] == whole.summary["weights_sha256"]


def test_an_env_that_raises_now_and_then_is_cut_like_any_other_fault(tmp_path):
    run = surefoot.train(failing(lambda step: step % 50 == 0, lose_licence), tmp_path, steps=5 * UPDATE, **SHORT)
    assert (causes(run), run.summary["cut_episodes"], run.summary["status"]) == (["env-error"], 3, "done")


@pytest.mark.parametrize(("every", "reason", "most_updates"), [(1, "8 times in a row", 0), (5, "max_fault_rate", 20)])
def test_an_env_that_keeps_raising_stops_the_run_with_its_traceback(every, reason, most_updates, tmp_path):
    with pytest.raises(surefoot.EnvError, match=rf"(?s)Traceback.*in lose_licence.*lost its licence.*{reason}"):
        surefoot.train(failing(lambda step: step % every == 0, lose_licence), tmp_path, steps=1e4, **SHORT)
    assert len(metrics(tmp_path)) <= most_updates


def test_a_run_that_never_started_does_not_speak_of_a_sound_checkpoint(tmp_path):
    def never_sound():
        return gym.wrappers.TransformObservation(Counter(), lambda observation: observation * np.nan, None)

    with pytest.raises(surefoot.NumericalFault, match="No checkpoint has been written"):
        surefoot.train(never_sound, tmp_path, **SHORT)


HANGS = """
import sys, time, gymnasium, surefoot
from surefoot.training import watchdog

class Hangs(gymnasium.Wrapper):
    steps = 0

    def step(self, action):
        Hangs.steps += 1
        while Hangs.steps == 100:
            try:
                time.sleep(1)
            except {swallowed}:
                pass
        return self.env.step(action)

watchdog.PATIENCE_SECONDS = 1
try:
    surefoot.train(lambda: Hangs(gymnasium.make("CartPole-v1")), "run", guard={{"stall_seconds": 1}}, **{settings})
except surefoot.Interrupted as stop:
    print(stop, file=sys.stderr)
    raise SystemExit(stop.exit_status)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot catch SIGTERM")
@pytest.mark.parametrize("swallowed", ["Exception", "BaseException"])
def test_a_hung_env_is_reported_and_cannot_block_sigterm(swallowed, tmp_path):
    (tmp_path / "hangs.py").write_text(HANGS.format(swallowed=swallowed, settings=SHORT))
    with subprocess.Popen([sys.executable, "hangs.py"], cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("hangs.py:12" in line for line in process.stderr)
            process.terminate()
            assert process.wait(timeout=600) == 128 + signal.SIGTERM
            assert "Stopped by SIGTERM. The checkpoint of step 96 is sound." in process.stderr.read()
        finally:
            process.kill()
    assert (find_checkpoint(tmp_path / "run").step, summary(tmp_path / "run")["status"]) == (96, "interrupted")
