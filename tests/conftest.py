import os

import pytest

os.environ["OMP_NUM_THREADS"] = "1"  # Tests run side by side, and so do the processes that they start.

import torch

from surefoot.training import sources


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setattr(sources, "MAX_DEFAULT_THREADS", 1)
