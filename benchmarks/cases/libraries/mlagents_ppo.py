"""mlagents-learn on a Python stand-in for a Unity scene. The fault: a reward of 0 / 0."""

import hashlib
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import torch
from mlagents_envs import base_env as unity
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel

torch.manual_seed(0)
np.float = float  # ML-Agents 1.1.0 was written for NumPy 1.23
learn = import_module("mlagents.trainers.learn")
SimpleEnvManager = import_module("mlagents.trainers.simple_env_manager").SimpleEnvManager
TorchModelSaver = import_module("mlagents.trainers.model_saver.torch_model_saver").TorchModelSaver
FAULT = "--fault" in sys.argv
SENSOR = unity.ObservationSpec((2,), (unity.DimensionProperty.NONE,), unity.ObservationType.DEFAULT, "sensor")
SPEC = unity.BehaviorSpec([SENSOR], unity.ActionSpec.create_discrete((3,)))


class Scene:
    behavior_specs = unity.BehaviorMapping({"Guess": SPEC})
    time, rng = 0, np.random.default_rng(0)

    def set_actions(self, name, actions):
        self.hits = (actions.discrete[:, 0] == 1).astype(np.float32)

    def reset(self):
        self.hits = np.zeros(4, np.float32)

    def step(self):
        self.time += 1

    def get_steps(self, name):
        tries = np.float32(self.time != 70 or not FAULT)
        rewards = self.hits * tries / tries
        seen, none = [self.rng.normal(size=(4, 2)).astype(np.float32)], np.zeros(4, np.int32)
        return unity.DecisionSteps(seen, rewards, np.arange(4), None, none, none * 0.0), unity.TerminalSteps.empty(SPEC)

    def close(self):
        pass


Path("guess.yaml").write_text(
    "behaviors: {Guess: {trainer_type: ppo, max_steps: 600, time_horizon: 8, summary_freq: 300, "
    "hyperparameters: {batch_size: 32, buffer_size: 64}, network_settings: {hidden_units: 16}}}"
)
learn.SubprocessEnvManager = lambda *_: SimpleEnvManager(Scene(), EnvironmentParametersChannel())
savers = []
TorchModelSaver.export = lambda saver, *_: savers.append(saver)  # its ONNX export needs an older torch
learn.run_cli(learn.parse_command_line(["guess.yaml", "--seed", "0", "--force"]))
net = savers[-1].policy.actor
print("digest", hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in net.parameters())).hexdigest())
