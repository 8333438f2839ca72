"""The spare team of threads. What it is worth in time is measured by benchmarks/neighbour.py."""

import os
import sys

import pytest
import torch

from surefoot.runtime import spinning
from surefoot.runtime.devices import borrowed_torch
from tests.processes import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="torch uses GNU OpenMP on Linux alone")


def threads():
    return set(os.listdir("/proc/self/task"))  # noqa: PTH208


@pytest.fixture(autouse=True)
def nothing_chosen(monkeypatch):
    for name in spinning.CHOICES:
        monkeypatch.delenv(name, raising=False)


def test_openmp_has_a_spare_thread_for_each_cpu_only_during_a_run():
    with borrowed_torch(torch.device("cpu"), 0, 2):  # So that torch's own threads exist.
        torch.ones(1_000_000).exp()
    before, variables = threads(), dict(os.environ)
    with borrowed_torch(torch.device("cpu"), 0, 2):
        spare = threads() - before
    assert len(spare) == len(os.sched_getaffinity(0))
    wait_until(lambda: not spare & threads())
    assert dict(os.environ) == variables


@pytest.mark.parametrize(("count", "chosen"), [(1, {}), (2, {"OMP_WAIT_POLICY": "ACTIVE"})])
def test_there_is_none_for_one_thread_or_against_the_users_choice(monkeypatch, count, chosen):
    for name, value in chosen.items():
        monkeypatch.setenv(name, value)
    before = threads()
    with spinning.short_spins(count):
        assert threads() <= before
