"""Envs and losses that misbehave on one rank only."""

import torch.distributed as dist

from surefoot.methods.on_policy.pooled_collector import SHORTEST_SHARE, PooledCollector
from tests.processes import wait_until
from tests.toys import Counter, Faulty

calls = []


def faulty_on_rank_1(fault):
    return Faulty(fault, every=50 if dist.is_initialized() and dist.get_rank() == 1 else 10**9)


def nan_on_rank_1(batch):
    calls.append(None)
    spoiled = dist.get_rank() == 1 and batch.advantage.numel() and len(calls) in range(9, 12)
    logged = (batch.entropy - 10 * spoiled).log()  # NaN is born here.
    return (batch.value_loss - batch.log_prob * batch.advantage - 0.01 * logged).mean()


def once_the_other_has_finished(collector, t, is_late=PooledCollector._is_late):
    return wait_until(lambda: is_late(collector, t)) if t >= SHORTEST_SHARE * collector.steps else is_late(collector, t)


class SlowOnRank1(Counter):
    """Rank 1 is the slower on any machine: a quarter into each rollout, it waits for rank 0 to finish."""

    def step(self, action):
        if dist.get_rank():
            PooledCollector._is_late = once_the_other_has_finished
        return super().step(action)


class BrokenOnRank1(Counter):
    def step(self, action):
        if dist.is_initialized() and dist.get_rank() == 1:
            raise RuntimeError("the simulator lost its licence")
        return super().step(action)
