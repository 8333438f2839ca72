import math

import pytest
import torch

from surefoot.runtime.gradients import GradientPool
from surefoot.runtime.ranks import Ranks
from tests.runtime.test_links import on_every_rank


def pooled(gradients, decisions, plain):
    """On each rank: its gradient and its statistics afterwards, and whom it blames."""

    def work(rank, link):
        gradient, statistics = torch.tensor(gradients[rank]), [rank + 1.0, 10.0]
        pool = GradientPool(Ranks(rank, len(gradients), link=link), gradient, len(statistics))
        pool.begin()
        if plain:
            means = pool.average_plain(statistics, float(gradient.norm()), decisions[rank])
        else:
            means = pool.average(torch.tensor(statistics), torch.tensor(decisions[rank])).tolist()
        return gradient.tolist(), means, pool.culprits()

    return on_every_rank(work, len(gradients))


@pytest.mark.parametrize("plain", [False, True])
class TestAverage:
    def test_ranks_weigh_as_much_as_their_decisions(self, plain):
        assert pooled([[4.0, 0.0], [0.0, 8.0]], [3, 1], plain) == [([3, 2], [1.25, 10], [])] * 2

    def test_no_decisions_give_no_gradient(self, plain):
        assert pooled([[4.0], [8.0]], [0, 0], plain) == [([0], [0, 0], [])] * 2

    @pytest.mark.parametrize("bad", [math.nan, math.inf])
    def test_a_bad_gradient_reaches_all_with_its_rank(self, plain, bad):
        for gradient, _, culprits in pooled([[1.0], [bad], [1.0]], [1, 1, 1], plain):
            assert (math.isfinite(gradient[0]), culprits) == (False, [1])
