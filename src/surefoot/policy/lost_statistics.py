"""Opens stored policies that were trained behind NormalizeObservation, and lack that wrapper's statistics."""

import logging
import math

import numpy as np
import torch

from surefoot.envs.batch import BatchEnv, Group
from surefoot.envs.contract import act_at_random
from surefoot.policy.network import Policy

STEPS = 4096


def estimate_statistics(policy: Policy, env: BatchEnv, group: Group) -> None:
    """Give the policy's normaliser the wrapper's work, with the statistics of a spell of random play."""
    assert policy.normaliser is not None
    normaliser, random = policy.normaliser, np.random.default_rng(0)
    normaliser.count.zero_()
    env.reset()
    for _ in range(math.ceil(STEPS / env.num_envs)):
        rows = torch.tensor(group.observation, device=normaliser.count.device).flatten(0, 1)
        sound = rows.isfinite().all(1)
        normaliser.update(rows[sound], sound[sound])
        act_at_random(env, random)
        env.step()
        if failed := [failure.env for failure in env.failures if not failure.harmless]:
            env.failures.clear()
            env.reset(np.isin(np.arange(env.num_envs), failed))
    logging.getLogger("surefoot").warning(
        "This policy was stored without the statistics of NormalizeObservation. They have been estimated by random "
        "play, so it may do worse than it did in training until it has trained some more."
    )
