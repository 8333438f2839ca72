import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from surefoot.runtime import launch
from surefoot.runtime.ranks import RankLost, Ranks


def test_a_rank_that_nccl_has_lost_ends_the_run_with_our_message(monkeypatch):
    """NCCL needs GPUs, so this only sees that it is asked to raise, and that what it raises is understood."""

    def wait():
        raise dist.DistBackendError("WorkNCCL(OpType=ALLREDUCE) ran for 5012 milliseconds before timing out.")

    seen, before = {}, dict(os.environ)
    monkeypatch.setattr(dist, "init_process_group", lambda *_, **__: seen.update(os.environ))
    monkeypatch.setattr(dist, "new_group", lambda **_: None)
    monkeypatch.setattr(dist, "destroy_process_group", lambda: None)
    monkeypatch.setattr(dist, "all_reduce", lambda tensor, async_op: SimpleNamespace(wait=wait))
    ranks = Ranks(0, 2, SimpleNamespace(check=lambda keys: False))
    with pytest.raises(RankLost, match="did not answer within"), launch.connected(ranks, "cuda", 5):
        ranks.total(torch.zeros(1))
    assert (seen["TORCH_NCCL_BLOCKING_WAIT"], dict(os.environ)) == ("1", before)


IMPATIENT_RANK = """
import sys
from surefoot.runtime import launch
ranks = launch.file_ranks(sys.argv[1], 1, 2)
with launch.connected(ranks, "cpu", float(sys.argv[2])):
    print(ranks.from_first(None))
"""


def test_the_others_wait_past_the_timeout_while_rank_0_works_alone(tmp_path):
    seconds, ranks = 5, launch.file_ranks(tmp_path / "store", 0, 2)
    command = [sys.executable, "-c", IMPATIENT_RANK, tmp_path / "store", str(seconds)]
    with launch.on_loopback(), subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as other:
        with launch.connected(ranks, "cpu", 600):
            time.sleep(seconds + 1)
            ranks.from_first("evaluated")
        assert other.communicate()[0] == "evaluated\n"
