"""Stable-Baselines3's PPO on Gymnasium's CartPole: python sb3_ppo.py SEED"""

import sys

import tally
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env


def main(seed: int) -> None:
    torch.set_num_threads(1)
    rows, seen = tally.ENVS * tally.ROLLOUT_STEPS, tally.Tally()
    ppo = PPO(
        "MlpPolicy",
        make_vec_env("CartPole-v1", tally.ENVS, seed),
        tally.LEARNING_RATE,
        n_steps=tally.ROLLOUT_STEPS,
        batch_size=rows // tally.MINIBATCHES,
        n_epochs=tally.EPOCHS,
        gamma=tally.GAMMA,
        policy_kwargs={"net_arch": tally.HIDDEN},
        seed=seed,
        device="cpu",
    )
    while seen.goes_on():
        ppo.learn(rows, reset_num_timesteps=False)
        seen.add_update(episode["r"] for episode in ppo.ep_info_buffer)
        ppo.ep_info_buffer.clear()
    seen.print()


if __name__ == "__main__":
    main(int(sys.argv[1]))
