"""`dialogue-text`: training with a tiny encoder, and talking to the result."""

import io
import json
import shutil
import sys

import pytest
import torch

import surefoot
from surefoot.tasks.dialogue.understanding.network import Tagger
from tests.presets import small_run
from tests.tasks.dialogue.encoders import tiny_encoder
from tests.tasks.dialogue.folders import make_folder
from tests.toys import metrics


def small(**env):
    settings = small_run("dialogue-text")
    return settings | {"env": settings["env"] | env}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Its encoder's folder is gone."""
    folder = tmp_path_factory.mktemp("text")
    env = {"encoder": shutil.copytree(tiny_encoder(), folder / "encoder"), "rule_dialogues": 1000}
    env |= {"understanding_steps": 500, "understanding_rate": 6e-3}
    imitation = {"epochs": 8, "batch_size": 64, "learning_rate": 4e-3}
    settings = {"algorithm.name": "imitation", "imitation": imitation, "network.hidden": [128], "steps": 10**6}
    run = surefoot.train("dialogue-text", folder / "run", num_envs=2, threads=1, quiet=True, env=env, **settings)
    shutil.rmtree(folder / "encoder")
    return run


def test_understanding_comes_first_and_its_loss_falls(trained):
    rows = metrics(trained)
    assert list(dict.fromkeys(row["phase"] for row in rows)) == ["understanding", "imitation"]
    losses = [row["understanding/loss"] for row in rows if "understanding/loss" in row]
    assert (losses[-1] < losses[0] / 5, trained.summary["incidents"]) == (True, 0)


def test_a_person_can_talk_to_the_stored_run(trained):
    talk = surefoot.load(trained).converse()
    reply = talk.say("I need a restaurant called Otter Bistro.")
    assert reply.heard == [("Inform", "Restaurant", "Name", "otter bistro")]
    assert reply.text.startswith("Otter Bistro is ")
    reply = talk.say("What is the phone number?")
    (phone,) = (act.value for act in reply.acts if act.slot == "Phone")
    assert (phone.startswith("01632"), phone in reply.text) == (True, True)
    assert talk.belief == {"Restaurant": {"Name": "otter bistro"}}
    assert ("Inform", "Restaurant", "Phone", phone) in talk.respond([("Request", "Restaurant", "Phone")])


@pytest.mark.parametrize(
    "text", ["", " \n", "\U0001f600", "\x00\x1b[2J", "\ud800", "{} %s <b>", "9" * 1999, "a " * 10**6]
)
def test_odd_text_gets_a_reply(trained, text):
    talk = surefoot.load(trained).converse()
    reply = talk.say(text)
    assert (reply.text.isprintable(), reply.text[-1] in ".?!") == (True, True)
    if not text.strip() or len(text) > 1000:
        assert (reply.heard, talk.belief) == ([], {})


def test_an_evaluation_plays_in_real_words_or_in_acts(trained, tmp_path):
    result = surefoot.evaluate(trained, episodes=4, eval={"transcripts": 4})
    assert all("\n  words    " in text for text in result["transcripts"])
    assert surefoot.evaluate(trained, episodes=50, env={"words": False})["metrics"]["success"] > 0.7
    result = surefoot.evaluate(trained, episodes=1, env={"data": make_folder(tmp_path, "test.json"), "split": "test"})
    assert result["metrics"]["understanding_recall"] < 0.5  # Every turn there is "Café?", whatever its acts.


def test_chat_shows_acts_and_belief_on_request(trained, command, monkeypatch):
    typed = b"I need a restaurant called otter bistro\n/acts\n/belief\n\xff\n/new\n/belief\n/what\n/quit\nhello\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed)))
    status, output, _ = command("chat", trained.path)
    lines = output.splitlines()
    assert (status, lines[0].startswith("Otter Bistro is "), "Hello" in output) == (0, True, False)
    assert (lines[1], lines[3]) == ("  heard   Restaurant-Inform(Name=otter bistro)", "  Restaurant: Name=otter bistro")
    assert "  (nothing yet)" in lines
    assert "/belief" in lines[-3]


def test_a_run_resumes_exactly_from_inside_understanding_without_the_encoders_folder(tmp_path, command):
    encoder = shutil.copytree(tiny_encoder(), tmp_path / "encoder")
    settings = small(encoder=encoder, understanding_steps=12, data=make_folder(tmp_path, "val.json"))
    settings |= {"num_envs": 2, "schedule_steps": 1024, "imitation": {"epochs": 1, "warmup_steps": 64}}
    whole = surefoot.train("dialogue-text", tmp_path / "whole", steps=384, **settings)
    run = surefoot.train("dialogue-text", tmp_path / "parts", steps=64, **settings)
    shutil.rmtree(encoder)
    assert "Resume the run first" in command("chat", run.path)[2]
    for steps in (192, 384):
        run = surefoot.resume(run, steps=steps, quiet=True)
    assert [row["phase"] for row in metrics(run)] == ["understanding"] * 3 + ["imitation", "warm-up", "reinforcement"]
    assert run.summary["weights_sha256"] == whole.summary["weights_sha256"]


def test_understanding_takes_its_share_of_the_budget(tmp_path):
    settings = small(understanding_steps=10**6, understanding_share=0.25) | {"num_envs": 2, "schedule_steps": None}
    rows = metrics(
        surefoot.train("dialogue-text", tmp_path, steps=512, eval={"every_steps": 512, "episodes": 1}, **settings)
    )
    assert ["understanding/loss" in row for row in rows] == [True] * 2 + [False] * 6
    assert "eval/success" in rows[-1]


def test_a_bad_gradient_in_understanding_is_skipped_traced_and_replayed(tmp_path, monkeypatch, command):
    sound, calls = Tagger.loss, []

    def loss(self, batch):
        calls.append(None)
        return sound(self, batch) + (torch.log(self.tags.bias * 0).sum() if 4 < len(calls) <= 7 else 0)

    monkeypatch.setattr(Tagger, "loss", loss)
    run = surefoot.train("dialogue-text", tmp_path / "run", steps=768, **small(understanding_steps=20))
    assert ["understanding/loss" in row for row in metrics(run)] == [True, False, True]
    (incident,) = (run.path / "incidents").iterdir()
    assert json.loads((incident / "incident.json").read_text())["cause"] == "log-of-zero"
    assert command("replay", incident)[0] == 0


def edited(name, **changes):
    def edit(folder):
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))

    return edit


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (shutil.rmtree, "is not a folder"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "model.safetensors"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), "cannot be loaded"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "cannot be loaded"),
        (edited("config.json", model_type="gpt2"), "model_type is gpt2"),
        (edited("config.json", num_hidden_layers=2), "its weights lack"),
        (edited("config.json", vocab_size=10**9), "the limit"),
    ],
)
def test_an_encoder_that_cannot_be_used_is_refused_and_nothing_is_written(tmp_path, damage, complaint):
    damage(shutil.copytree(tiny_encoder(), tmp_path / "encoder"))
    with pytest.raises(surefoot.UsageError, match=f"env.encoder=.*{complaint}"):
        surefoot.train("dialogue-text", tmp_path / "run", **small(encoder=tmp_path / "encoder"))
    assert not (tmp_path / "run").exists()


def test_without_the_extra_the_install_command_is_given(tmp_path, monkeypatch):
    settings = small()
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(surefoot.UsageError, match=r'pip install "\.\[text\]"'):
        surefoot.train("dialogue-text", tmp_path, **settings)
