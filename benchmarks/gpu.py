"""Steps a second on one CUDA device, with the guard on: python benchmarks/gpu.py"""

import tempfile

import torch
from simulators import REPORT, rate

import surefoot

TRAINING = [
    ("cartpole", {"num_envs": 256}),
    ("cartpole", {"num_envs": 65_536}),
    ("tag", {"num_envs": 128}),
    ("tag", {"num_envs": 16_384}),
    ("tag-warpdrive", {}),
]


def main() -> None:
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    for preset, settings in TRAINING:
        with tempfile.TemporaryDirectory() as out:
            summary = surefoot.train(preset, out, minutes=0.1, device="cuda", quiet=True, **settings).summary
        steps = summary["steps_per_second"]
        agent_steps = steps * summary["agent_steps"] / summary["steps"]
        print(f"train {preset} {settings}: {steps:,.0f} steps/s, {agent_steps:,.0f} agent steps/s", flush=True)
    steps = rate({**REPORT, "num_envs": 16_384, "device": "cuda"})
    print(f"simulate Tag, 5 + 20 agents, 16,384 envs: {steps:,.0f} steps/s, {25 * steps:,.0f} agent steps/s")


if __name__ == "__main__":
    main()
