import copy

import pytest
import torch
from torch import nn

from surefoot.fused import compiling
from surefoot.runtime.devices import borrowed_torch
from surefoot.search.winograd import WinogradConvolution, use_winograd


def layers():
    torch.manual_seed(0)
    shapes = [(3, 16, 3, True), (16, 80, 3, True), (80, 32, 3, False), (32, 16, 1, True)]
    return nn.Sequential(*(nn.Conv2d(*shape, padding="same", bias=bias) for *shape, bias in shapes)).requires_grad_(
        False
    )


def pair(height, width):
    plain = layers()
    fast = copy.deepcopy(plain)
    use_winograd(fast, height, width)
    return plain, fast


@pytest.mark.parametrize(("boards", "height", "width"), [(1, 1, 1), (5, 6, 7), (7, 9, 9), (2, 19, 19)])
@pytest.mark.parametrize("threads", [1, 3])
def test_it_gives_what_torch_gives(boards, height, width, threads, monkeypatch):
    monkeypatch.setattr(compiling, "MIN_WORK_PER_THREAD", 1)
    plain, fast = pair(height, width)
    assert [isinstance(layer, WinogradConvolution) for layer in fast] == [False, True, True, False]
    x = torch.randn(boards, 3, height, width)
    with borrowed_torch(torch.device("cpu"), 0, threads):
        torch.testing.assert_close(fast(x), plain(x), atol=1e-5, rtol=1e-4)


def test_it_follows_new_weights_and_keeps_a_nan_to_its_own_board():
    (plain, fast), x = pair(5, 5), torch.randn(2, 3, 5, 5)
    fast(x)
    plain[1].weight.neg_()
    fast.load_state_dict(plain.state_dict())
    x[0, 0, 2, 2] = torch.nan
    assert fast(x)[0].isnan().all()
    torch.testing.assert_close(fast(x)[1], plain(x)[1], atol=1e-5, rtol=1e-4)
