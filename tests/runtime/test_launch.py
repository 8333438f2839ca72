"""NCCL needs GPUs, so these only see that it is asked to raise, and that what it raises is understood."""

import os
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from surefoot.runtime import launch
from surefoot.runtime.ranks import RankLost, Ranks


def test_a_rank_that_nccl_has_lost_ends_the_run_with_our_message(monkeypatch):
    def wait():
        raise dist.DistBackendError("WorkNCCL(OpType=ALLREDUCE) ran for 5012 milliseconds before timing out.")

    seen, before = {}, dict(os.environ)
    monkeypatch.setattr(dist, "init_process_group", lambda *_, **__: seen.update(os.environ))
    monkeypatch.setattr(dist, "destroy_process_group", lambda: None)
    monkeypatch.setattr(dist, "all_reduce", lambda tensor, async_op: SimpleNamespace(wait=wait))
    ranks = Ranks(0, 2, SimpleNamespace(check=lambda keys: False))
    with pytest.raises(RankLost, match="did not answer within"), launch.connected(ranks, "cuda", 5):
        ranks.total(torch.zeros(1))
    assert (seen["TORCH_NCCL_BLOCKING_WAIT"], dict(os.environ)) == ("1", before)
