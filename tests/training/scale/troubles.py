"""Envs and losses that misbehave on one rank only."""

import time

import torch.distributed as dist

from tests.toys import Counter, Faulty

calls = []


def faulty_on_rank_1(fault):
    return Faulty(fault, every=50 if dist.is_initialized() and dist.get_rank() == 1 else 10**9)


def nan_on_rank_1(batch):
    calls.append(None)
    spoiled = dist.get_rank() == 1 and batch.advantage.numel() and len(calls) in range(9, 12)
    logged = (batch.entropy - 10 * spoiled).log()  # NaN is born here.
    return (batch.value_loss - batch.log_prob * batch.advantage - 0.01 * logged).mean()


class SlowOnRank1(Counter):
    def step(self, action):
        time.sleep(0.02 * dist.get_rank())
        return super().step(action)
