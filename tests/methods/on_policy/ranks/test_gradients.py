import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

from surefoot.algorithms.returns import standardise
from surefoot.algorithms.schedules import Position
from surefoot.methods.on_policy.learner import PolicyLearner
from surefoot.runtime import launch
from surefoot.runtime.ranks import ALONE
from surefoot.updates.update import Updater
from tests.fused.test_kernels import make, random_batch
from tests.processes import PATIENCE, running


def learn(ranks):
    """The same 101 samples, of which each rank takes its share."""
    results = {}
    for fused in (True, False):
        first, config = make(algorithm={"epochs": 1, "minibatches": 1, "max_grad_norm": None})
        config.fused = fused
        learner, own = PolicyLearner(first.network, config, 1e-2, ranks), torch.tensor(ranks.share_of(101))
        learner.set_coefficients(Position(0), 1)
        batch, rows = random_batch(learner.network, 101).take(own), torch.randn(101, 17)[own]
        batch.fields["advantage"] = standardise(batch.fields["advantage"], batch.fields["valid"], ranks.total)
        updater = Updater(learner, config, ranks)
        updater.update(batch)
        learner.network.normaliser.update(rows, batch["valid"], ranks.total)
        state = {"gradient": learner.optimiser.gradient, **updater.live_state()}
        results |= {f"{fused}/{name}": tensor.clone() for name, tensor in state.items()}
    return results


def test_two_ranks_stay_identical_and_learn_as_one_process_on_the_joined_batch(tmp_path):
    with (
        running(sys.executable, __file__, tmp_path, 0) as first,
        running(sys.executable, __file__, tmp_path, 1) as last,
    ):
        for process in (first, last):
            output = process.communicate(timeout=PATIENCE)[0]
            assert process.returncode == 0, output
    first, last = (safetensors.torch.load_file(tmp_path / f"{rank}.safetensors") for rank in (0, 1))
    torch.testing.assert_close(first, last, rtol=0, atol=0)
    for name, alone in learn(ALONE).items():
        if "gradient" in name or "normaliser" in name:
            assert first[name].flatten().tolist() == pytest.approx(alone.flatten().tolist(), rel=1e-3, abs=1e-5), name
            assert alone.any()


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(sys.argv[2])
    ranks = launch.file_ranks(folder / "store", rank, 2)
    with launch.on_loopback(), launch.connected(ranks, "cpu", PATIENCE):
        safetensors.torch.save_file(learn(ranks), folder / f"{rank}.safetensors")
