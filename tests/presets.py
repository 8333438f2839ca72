"""Small versions of every preset, for the tests that all of them must pass."""

import numpy as np
import torch

from surefoot import tasks
from surefoot.envs.batch import BatchEnv
from surefoot.envs.contract import act_at_random
from surefoot.envs.game import Game
from surefoot.envs.kernels.compiled import CompiledEnv
from surefoot.methods.choice import configure
from surefoot.sources.making import make_env
from tests.tasks.dialogue.encoders import tiny_encoder


def _presets_of(kind):
    return [name for name in sorted(tasks.presets()) if issubclass(tasks.env_class(name), kind)]


PRESETS, COMPILED, GAMES = map(_presets_of, (BatchEnv, CompiledEnv, Game))


def small_env(preset, num_envs=3, seed=0, **settings):
    return make_env(configure(preset, {"num_envs": num_envs, **settings}), seed)


def small_run(preset):
    """Settings under which an update takes 256 steps."""
    league = {"league": {"save_steps": 256, "swap_steps": 256, "team_change": 512}}
    settings = {"num_envs": 8, "rollout_steps": 32, "schedule_steps": 4096, "network.hidden": [16], "quiet": True}
    settings |= {"algorithm.minibatches": 2, "algorithm.epochs": 1}
    if preset == "dialogue-text":
        settings["env"] = {"encoder": tiny_encoder(), "understanding_steps": 4, "rule_dialogues": 40}
    return settings | (league if configure(preset, {}).league else {})


def play(env, steps):
    """Every array after each step of seeded random play, with one scripted step and one partial reset among them."""
    random, seen = np.random.default_rng(0), {}
    env.reset()
    for step in range(steps):
        act_at_random(env, random)
        if step == 1:
            for group in env.groups:
                env.play_scripted(group)
        if step == 2:
            env.reset(env.to_device(np.arange(env.num_envs) == 1))
        env.step()
        arrays = {name: array for name, array in env.arrays().items() if "final_" not in name}
        seen |= {f"{step}/{name}": torch.as_tensor(array).cpu().numpy().copy() for name, array in arrays.items()}
    return seen


def assert_same_play(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-3, err_msg=name)
