import functools
import queue
import subprocess
import sys

import pytest

import surefoot
from surefoot.methods.on_policy.trainer import OnPolicy
from surefoot.rollouts.borders.env_guard import call_env
from surefoot.training.loop import Training
from surefoot.training.watchdog import Watchdog

CHURN = """
import gc, time
from surefoot.rollouts.borders.env_guard import call_env
from surefoot.training import watchdog

class Garbage:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        time.sleep(0)  # Lets the main thread run in the middle of the watchdog's collection.

def step(depth):
    if depth:
        return step(depth - 1)
    Garbage()
    time.sleep(0)

def overwrite_the_stack(a=1.0, b=2.0, c=3.0, d=4.0, e=5.0, f=6.0, g=7.0, h=8.0):
    time.sleep(0)

def on_stall(message):
    dog._told_seconds = 0

watchdog.POLL_SECONDS = 1e-4
gc.set_threshold(5)
dog = watchdog.Watchdog({stall_seconds}, on_stall, print, print)
with dog.running():
    for _ in range(10_000):
        call_env(step, 20)
        overwrite_the_stack()
"""


@pytest.mark.parametrize("stall_seconds", [1000, 0])
def test_looking_at_a_busy_main_thread_does_not_crash_it(stall_seconds):
    script = CHURN.format(stall_seconds=stall_seconds)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=600, check=False)
    assert (done.returncode, done.stderr) == (0, "")


def test_an_env_that_waits_in_the_standard_library_is_named_by_its_own_line():
    told = queue.Queue()

    def step():
        assert told.get(timeout=600).endswith("in step().")

    with Watchdog(0.1, told.put, print, print).running():
        call_env(step)


def test_an_earlier_stall_does_not_hide_a_later_one():
    told, messages = queue.Queue(), []
    with Watchdog(0.1, told.put, print, print).running():
        for _ in range(2):
            call_env(lambda: messages.append(told.get(timeout=600)))
    assert ["has not answered" in message for message in messages] == [True, True]


def test_a_wait_for_another_process_is_not_blamed_on_the_caller_of_train(tmp_path, monkeypatch):
    answers, messages = queue.Queue(), []

    def on_stall(training, message):
        messages.append(message)
        monkeypatch.undo()
        answers.put(None)  # A round without experience.

    def stall_next_round(row):
        if not messages:
            monkeypatch.setattr(OnPolicy, "collect", functools.partial(answers.get, timeout=600))

    monkeypatch.setattr(Training, "_tell_of_stall", on_stall)
    settings = {"steps": 64, "num_envs": 2, "rollout_steps": 16, "guard.stall_seconds": 2, "quiet": True}
    surefoot.train("gym:CartPole-v1", tmp_path, callback=stall_next_round, **settings)
    assert messages[0].endswith(" seconds.")
