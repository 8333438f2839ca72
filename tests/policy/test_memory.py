import json

import numpy as np
import pytest
import torch
from gymnasium import spaces

import surefoot
from surefoot.api.export import export
from surefoot.envs.batch import BatchEnv, Group
from surefoot.policy.memory import Memory, Recurrence

CUES, LENGTH = 3, 6
KINDS = ["gru", "lstm"]


class Recall(BatchEnv):
    """Each of two agents is shown its own cue once, and is paid for naming it five steps later.

    The second agent sits out every other step, and the mask hides one wrong answer.
    Together they can earn 1, and by guessing 0.5.
    """

    def __init__(self, num_envs):
        group = Group("agent", 2, spaces.Box(0, 1, (CUES + 1,)), spaces.Discrete(CUES), masked=True)
        super().__init__(num_envs, [group])
        self.cue, self.time, self.draws = self.zeros(2, dtype=np.int64), self.zeros(dtype=np.int64), 0

    def reset(self, mask=None):
        mask = np.ones(self.num_envs, bool) if mask is None else mask
        self.draws += 1
        rng, agents = np.random.default_rng(self.draws), self.groups[0]
        self.cue[mask], self.time[mask] = rng.integers(CUES, size=(mask.sum(), 2)), 0
        time = self.time[:, None]
        agents.observation[..., :CUES] = np.eye(CUES)[self.cue] * (time == 0)[..., None]
        agents.observation[..., CUES] = time == LENGTH - 1
        agents.acting[:, 1] = (self.time % 2 == 1) | (self.time == 0)
        hidden = (self.cue + rng.integers(1, CUES, self.cue.shape)) % CUES
        agents.action_mask[:] = np.arange(CUES) != hidden[..., None]

    def step(self):
        agents = self.groups[0]
        assert np.take_along_axis(agents.action_mask, agents.action, 2)[agents.acting].all()
        self.time += 1
        self.terminated[:] = self.time == LENGTH
        agents.terminated[:] = self.terminated[:, None]
        agents.reward[:] = (agents.terminated & (agents.action[..., 0] == self.cue)) / 2
        self.reset(self.terminated)

    def state_dict(self):
        return {"cue": self.cue, "time": self.time, "draws": self.draws}

    def load_state_dict(self, state):
        self.cue[:], self.time[:], self.draws = state["cue"].numpy(), state["time"].numpy(), state["draws"]


def train(out, memory, name="ppo", steps=8000, **settings):
    algorithm = {"name": name, "learning_rate": 0.01, "entropy_coef": 0.01}
    algorithm |= {"epochs": 2, "minibatches": 2} if name not in ("a2c", "reinforce") else {}
    network = {"memory": memory, "memory_size": 16, "hidden": [16], "sequence_length": 8}
    common = {"num_envs": 64, "rollout_steps": 8, "threads": 1, "quiet": True}
    return surefoot.train(Recall, out, steps=steps, algorithm=algorithm, network=network, **(common | settings))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("acts", "ends"), [(1.0, 0.0), (1.0, 1.0), (0.6, 0.2), (0.0, 0.3)])
def test_a_sequence_has_the_outputs_and_gradients_of_each_agents_own_steps(kind, acts, ends):
    torch.manual_seed(0)
    memory = Memory(kind, 5, 7)
    x, start = torch.randn(9, 4, 5, requires_grad=True), torch.randn(4, memory.state_size)
    acting, ended = torch.rand(9, 4) < acts, torch.rand(9, 4) < ends
    acting[4, 0] = True
    expected = torch.zeros(9, 4, 7)
    for agent, state in enumerate(start[:, None]):
        for t in range(9):
            if acting[t, agent]:
                expected[t, agent], state = memory(x[t, agent, None], Recurrence(state))
            state = torch.zeros_like(state) if ended[t, agent] else state
    found = memory(x.flatten(0, 1), Recurrence(start, acting, ended))[0].view_as(expected)
    assert found.isfinite().all()
    torch.testing.assert_close(found[acting], expected[acting])
    gradients = [torch.autograd.grad(y[acting].sin().sum(), [x, *memory.parameters()]) for y in (found, expected)]
    torch.testing.assert_close(*gradients)


def test_the_lstm_that_a_gpu_runs_agrees_with_the_fused_one():
    torch.manual_seed(0)
    memory, acting = Memory("lstm", 5, 7), torch.rand(9, 4) < 0.7
    given = torch.randn(36, 5), torch.randn(4, 14), acting, torch.rand(9, 4) < 0.2
    torch.testing.assert_close(
        memory._step_by_step(*given)[acting.flatten()], memory._fused_lstm(*given)[acting.flatten()]
    )


def test_without_memory_the_cue_can_only_be_guessed(tmp_path):
    assert surefoot.evaluate(train(tmp_path, None), episodes=500)["return"] == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize(
    ("kind", "name"),
    [("gru", "ppo"), ("lstm", "ppo"), ("gru", "a2c"), ("lstm", "reinforce"), ("lstm", "mappo"), ("gru", "poca")],
)
def test_with_memory_every_algorithm_learns_to_recall_it(tmp_path, kind, name):
    run = train(tmp_path, kind, name, steps=16_000 if name in ("a2c", "reinforce") else 8000)
    assert surefoot.evaluate(run, episodes=200)["return"] > 0.95


@pytest.mark.parametrize("kind", KINDS)
def test_the_update_recomputes_the_memory_that_the_sampler_had(tmp_path, kind):
    """With one gradient step for each rollout the probability ratio is 1, unless a state, mask or reset differs."""
    run = train(tmp_path, kind, "a2c", steps=5000)
    rows = [json.loads(line) for line in (run.path / "metrics.jsonl").read_text().splitlines()]
    assert max(row["agent/kl"] for row in rows) < 1e-8


@pytest.mark.parametrize("kind", KINDS)
def test_resuming_in_the_middle_of_an_episode_is_exact(tmp_path, kind):
    whole = train(tmp_path / "whole", kind, steps=2048)
    half = train(tmp_path / "half", kind, steps=1024, schedule_steps=2048)
    assert surefoot.resume(half, steps=2048, quiet=True).summary["weights_sha256"] == whole.summary["weights_sha256"]


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_the_fused_lstm_trains_in_half_precision(tmp_path, precision):
    run = train(tmp_path, "lstm", steps=1024, precision=precision)
    assert (run.summary["updates"], list(run.path.glob("incidents/*"))) == (2, [])


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_and_an_exported_policy_remember_until_they_are_reset(tmp_path, kind):
    run = train(tmp_path / "run", kind)
    episode = np.zeros((LENGTH, CUES, CUES + 1), np.float32)
    episode[0, :, :CUES], episode[-1, :, CUES] = np.eye(CUES), 1
    agent = surefoot.load(run)
    assert [agent.act(observation) for observation in episode][-1].tolist() == [0, 1, 2]
    agent.act(episode[0])
    agent.reset()
    assert len({*agent.act(episode[-1])}) == 1

    onnxruntime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(str(export(run.path, tmp_path / "policy.onnx")))
    memory = np.zeros((CUES, {"gru": 16, "lstm": 32}[kind]), np.float32)
    for observation in episode:
        inputs = {"observation": observation, "action_mask": np.ones((CUES, CUES), bool), "memory": memory}
        action, memory = session.run(["action", "next_memory"], inputs)
    assert action.tolist() == [0, 1, 2]
