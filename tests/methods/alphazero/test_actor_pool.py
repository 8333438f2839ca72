import json
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import surefoot
from surefoot.methods.alphazero.actor_pool import ActorPool, Worker
from surefoot.methods.choice import configure
from surefoot.runs.checkpoints import Checkpoints
from tests.games import SMALL, TicTacToe
from tests.processes import COMMAND, assert_gone, finished, output_of, running, sealed, wait_until
from tests.toys import assert_checkpoints_finite, metrics, summary

LOOPBACK, LISTEN = "0100007F", "0A"
WORDS = [f"{key}={value}" for key, value in SMALL.items() if key != "quiet"]


def actors(process):
    found = []
    for child in process.children(recursive=True):
        try:
            found += [child] * child.cmdline()[0].startswith("ray::RemoteActor")
        except (psutil.NoSuchProcess, IndexError):
            continue
    return found


def listening(process):
    """The addresses that are open in its network, as Linux writes them."""
    tables = (path.read_text().splitlines()[1:] for path in Path(f"/proc/{process.pid}/net").glob("tcp*"))
    sockets = (line.split() for table in tables for line in table)
    return {address.partition(":")[0][-8:] for _, address, _, state, *_ in sockets if state == LISTEN}


def rows(run):
    """Those that have been written whole."""
    text = (run / "metrics.jsonl").read_text() if (run / "metrics.jsonl").exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


@pytest.mark.slow
def test_a_dead_actor_is_replaced_and_ctrl_c_leaves_no_process(tmp_path):
    train = ["train", "go5", *WORDS, "workers=2", "threads=1", "steps=1e9", "--out", tmp_path]
    with running(*sealed(COMMAND, *train)) as process:
        wait_until(lambda: len(rows(tmp_path)) >= 2, process)
        everyone = [process, *process.children(recursive=True)]
        assert listening(process) == {LOOPBACK}
        victim, survivor = actors(process)
        victim.kill()
        (newcomer,) = wait_until(lambda: set(actors(process)) - {victim, survivor}, process)
        survivor.kill()
        # One round may be in the learner's hands, and one waiting. Any more are those of the newcomers.
        before = len(rows(tmp_path))
        wait_until(lambda: any(row["actors/replaced"] == 2 for row in rows(tmp_path)[before + 2 :]), process)
        everyone += process.children(recursive=True)
        process.send_signal(signal.SIGINT)
        output = output_of(process)
        assert (process.returncode, "another takes its place" in output) == (130, True), output
        assert_gone([*everyone[1:], newcomer])
    assert metrics(tmp_path)[-1]["actors/replaced"] == 2
    assert max(row["actors/weight_age"] for row in metrics(tmp_path)) <= 2 * 2 + 1
    assert_checkpoints_finite(tmp_path)
    steps = Checkpoints(tmp_path).find().step + 256
    assert surefoot.resume(tmp_path, steps=steps, workers=1, quiet=True).summary["steps"] >= steps


@pytest.mark.slow
def test_a_program_keeps_its_own_ray_and_hands_over_a_local_game(tmp_path):
    status, output = finished(*sealed(sys.executable, __file__, tmp_path))
    assert status == 0, output
    assert (summary(tmp_path)["status"], summary(tmp_path)["incidents"]) == ("done", 0)


def test_without_ray_the_message_gives_the_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(surefoot.UsageError, match=r"pip install .*\[ray\]"):
        surefoot.train("go5", tmp_path / "run", workers=2, **SMALL)
    assert not (tmp_path / "run").exists()


if __name__ == "__main__":
    from surefoot.runtime import cluster

    with cluster.connection(None, 2) as ray:
        surefoot.train(lambda: TicTacToe(), sys.argv[1], **SMALL | {"steps": 1024, "workers": 2, "ray.address": "auto"})
        assert ray.is_initialized()


@pytest.mark.parametrize(
    ("slow_version", "taken"), [(7, "quick"), (6, "slow"), (None, "quick")], ids=["recent", "too old", "starting"]
)
def test_the_learner_waits_only_for_an_actor_whose_weights_have_grown_too_old(slow_version, taken):
    def wait(replies, timeout):
        return ["quick"] if "quick" in replies else replies, []

    fleet = ActorPool.__new__(ActorPool)
    fleet._config, fleet._version = configure("go5", {"ray.max_lag": 2}), 10
    fleet._ray = SimpleNamespace(wait=wait, get=lambda reply, timeout: reply)
    fleet._workers = [Worker(0, reply="slow", version=slow_version), Worker(1, reply="quick", version=9, asked_at=1)]
    assert fleet._next()[1] == taken
