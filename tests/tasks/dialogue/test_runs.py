"""Training, evaluating and conversing."""

import json

import pytest
import torch

import surefoot
from surefoot.algorithms.schedules import Position
from surefoot.methods.choice import configure
from surefoot.methods.on_policy.batches import make_batch
from surefoot.methods.on_policy.learner import PolicyLearner
from surefoot.methods.on_policy.losses import CLONING, KL_REGULARISED, PLAIN
from surefoot.policy.network import Design, Policy
from surefoot.rollouts.buffers import Actor
from surefoot.rollouts.collector import Collector
from surefoot.rollouts.policies import build_policies
from surefoot.sources.making import make_env
from surefoot.updates.update import Updater
from tests.presets import small_run
from tests.tasks.dialogue.folders import make_folder
from tests.toys import metrics

SMALL = small_run("dialogue")


@pytest.fixture(scope="module")
def imitated(tmp_path_factory):
    settings = {
        "algorithm.name": "imitation",
        "imitation": {"scripted_steps": 5000, "epochs": 8, "learning_rate": 5e-3},
    }
    return surefoot.train("dialogue", tmp_path_factory.mktemp("run"), threads=1, num_envs=16, quiet=True, **settings)


def test_imitating_the_rule_policy_succeeds_in_the_town(imitated, caplog):
    scores = surefoot.evaluate(imitated, episodes=200)["metrics"]
    assert min(scores["success"], scores["inform_f1"], scores["hotel/success"]) > 0.9
    assert "made-up town" in caplog.text


@pytest.mark.slow
def test_reinforce_improves_on_a_short_imitation(tmp_path):
    imitation = {"scripted_steps": 1000, "epochs": 8, "warmup_steps": 1024}
    settings = {"algorithm.name": "reinforce", "imitation": imitation, "checkpoint": {"every_steps": 1, "keep": 99}}
    run = surefoot.train("dialogue", tmp_path, steps=20_000, num_envs=32, quiet=True, **settings)
    last_imitated = [row["step"] for row in metrics(run) if row["phase"] == "imitation"][-1]
    before, after = (surefoot.evaluate(run, episodes=200, checkpoint=step) for step in (last_imitated, "last"))
    assert after["metrics"]["success"] > before["metrics"]["success"] + 0.1
    assert run.summary["incidents"] == 0


def test_a_program_can_converse_with_a_loaded_policy(imitated):
    policy = surefoot.load(imitated)
    talk, other = policy.converse(), policy.converse()
    assert ("Recommend", "Hotel", "Name", "otter hotel") in talk.respond([("inform", "hotel", "name", "Otter Hotel")])
    assert other.respond([("Inform", "Restaurant", "Food", "martian")]) == [("NoOffer", "Restaurant", "none", "none")]
    assert talk.respond([("Request", "Hotel", "Type")]) == [("Inform", "Hotel", "Type", "hotel")]
    *_, booked = talk.respond([("Inform", "Hotel", *pair) for pair in (("Day", "monday"), ("People", 2), ("Stay", 3))])
    assert (booked.intent, booked.slot, booked.value) == ("Book", "Ref", "00000004")


def test_a_conversation_can_use_other_databases(imitated, tmp_path):
    talk = surefoot.load(imitated).converse(data=make_folder(tmp_path))
    talk.respond([("Inform", "Hotel", "Area", "south")])
    assert talk.respond([("Request", "Hotel", "Phone")]) == [("Inform", "Hotel", "Phone", "202")]


def test_acts_that_cannot_be_used_are_set_aside_and_the_dialogue_goes_on(imitated):
    talk = surefoot.load(imitated).converse()
    odd = [("Inform", "Bus", "Day", "friday"), ("Inform", "Hotel", "Aera", "x"), ("Inform", "Hotel", "Area", "none")]
    assert talk.respond([*odd, ("Inform", "Hotel", "Name", "otter hotel")])
    assert (talk.ignored, talk.belief) == (odd, {"Hotel": {"Name": "otter hotel"}})
    for act in ("Inform", "Hotel", "Choice", "any"), ("Inform", "Hotel", "NotBook", "none"), ("thank", "general"):
        assert talk.respond([act])
        assert not talk.ignored
    assert talk.respond([("Request", "Hotel", "Type")]) == [("Inform", "Hotel", "Type", "hotel")]


def test_what_is_no_act_is_refused(imitated, tmp_path, command):
    talk = surefoot.load(imitated).converse()
    with pytest.raises(surefoot.UsageError, match="not an act"):
        talk.respond(["hello"])
    with pytest.raises(surefoot.UsageError, match="train dialogue-text"):
        talk.say("hello")
    status, _, errors = command("chat", imitated.path)
    assert (status, "dialogue-text" in errors) == (2, True)
    with pytest.raises(surefoot.UsageError, match="cartpole has no conversations"):
        surefoot.load(surefoot.train("cartpole", tmp_path, steps=0, quiet=True)).converse()


def test_transcripts_are_of_the_first_dialogues_however_long_they_take(imitated):
    result = surefoot.evaluate(imitated, episodes=40, greedy=False, eval={"transcripts": 20})
    assert [text.split(":")[0] for text in result["transcripts"]] == [f"Dialogue {n}" for n in range(1, 21)]
    result = surefoot.evaluate(imitated, episodes=40, greedy=False, eval={"transcripts": 99})
    successes = [": success" in text for text in result["transcripts"]]
    assert (len(successes), sum(successes) / 40) == (40, result["metrics"]["success"])


def test_eval_plays_the_real_goals_of_a_split(imitated, tmp_path, command):
    words = ["eval", imitated.path, f"env.data={make_folder(tmp_path, 'test.json')}", "env.split=test", "--episodes", 2]
    words += ["policies.system.player=scripted", "eval.transcripts=2"]
    result = json.loads(command(*words, "--json")[1])
    assert sorted(text.split(" in ")[0] for text in result["transcripts"]) == ["MEAL: success", "OUTING: success"]
    assert "police/success" not in result["metrics"]
    text = command(*words)[1]
    assert "ask for Fee" in text
    assert ["book_rate", "-", "1", "-", "1", "-"] in [line.split() for line in text.splitlines()]


def test_a_split_that_is_not_there_gives_exit_2(imitated, tmp_path, command):
    for data in (make_folder(tmp_path, "val.json"), "null"):
        status, _, errors = command("eval", imitated.path, f"env.data={data}", "env.split=test")
        assert (status, "test.json" in errors) == (2, True)


def test_a_run_on_recordings_resumes_exactly_from_inside_each_stage(tmp_path):
    settings = SMALL | {"env.data": make_folder(tmp_path, "val.json"), "imitation": {"epochs": 2, "warmup_steps": 512}}
    whole = surefoot.train("dialogue", tmp_path / "whole", steps=1536, **settings)
    run = surefoot.train("dialogue", tmp_path / "parts", steps=256, **settings)
    for steps in (768, 1280, 1536):
        run = surefoot.resume(run, steps=steps, quiet=True)
    assert [row["phase"] for row in metrics(run)] == ["imitation"] * 2 + ["warm-up"] * 2 + ["reinforcement"] * 2
    assert run.summary["weights_sha256"] == whole.summary["weights_sha256"]


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    ("name", "extra"), [("ppo", None), ("reinforce", None), ("ppo", "pull"), ("imitation", "positive_weight")]
)
def test_logits_of_1000_give_finite_losses_and_gradients(name, extra, fused):
    """The acts were sampled at even odds, so half of them are now as unlikely as exp(-1000)."""
    algorithm = {"name": name, "entropy_coef": 0.01, "epochs": 1, "minibatches": 1}
    config = configure("dialogue", {"num_envs": 4, "fused": fused, "algorithm": algorithm})
    env = make_env(config, seed=0)
    policy = build_policies(env, config, Design())["system"]
    policy_map = {"system": Actor(policy, learns=True)}
    collector = Collector(env, policy_map, config, 8, print)
    collector.restart()
    played = collector.collect(policy_map)
    reference = Policy(policy.spec, "cpu") if extra == "pull" else None
    batch = make_batch(played.rollouts, played.log, policy, config.algorithm, compact=True, reference=reference)
    if extra:
        batch.fields[extra] = torch.full_like(batch.fields["returns"], 5.0)
    learner = PolicyLearner(policy, config, 1e-3)
    learner.use_loss({"pull": KL_REGULARISED, "positive_weight": CLONING}.get(extra, PLAIN))
    learner.set_coefficients(Position(0), 1.0)
    with torch.no_grad():
        policy.head.bias[::2], policy.head.bias[1::2] = 1000, -1000
    statistics = Updater(learner, config).update(batch)
    assert torch.tensor(list(statistics.values())).isfinite().all()
    assert statistics["kl"] > 1000 or statistics["policy_loss"] > 1000
    assert learner.optimiser.gradient.isfinite().all()
    assert learner.optimiser.weights.isfinite().all()
