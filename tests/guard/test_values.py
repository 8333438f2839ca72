import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from surefoot.guard.evidence.fast_check import limits, within
from surefoot.guard.values import INF, NAN, flaw

TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
TABLES = {limit: limits(limit, TYPES) for limit in (1e4, math.inf)}


@given(st.lists(st.floats(), min_size=1, max_size=9), st.sampled_from(TYPES), st.sampled_from(list(TABLES)))
def test_the_fast_check_never_passes_what_is_beyond_its_limit(numbers, dtype, limit):
    tensor = torch.tensor([math.nan, *numbers], dtype=torch.float64).to(dtype)[1:]
    size = tensor.double().abs().max().item()
    assert size < limit if within(tensor, TABLES[limit]) else not size < 1


def test_the_fast_check_declines_what_it_cannot_read_directly():
    strided = torch.tensor([[0.0, 0.0], [math.nan, 0.0]]).T[0]
    for tensor in (strided, torch.zeros(2, device="meta"), torch.zeros(2).to_sparse(), [0.0]):
        assert not within(tensor, TABLES[math.inf])


@pytest.mark.parametrize(
    "convert", [list, np.array, torch.tensor, lambda row: {"a": [row]}, lambda row: np.tile(row, 40)]
)
def test_flaws_are_told_apart_in_any_container(convert):
    rows = ([3e38, 3e38], [math.inf, -math.inf], [math.inf, math.nan], [math.nan, 1.0])
    assert [flaw(convert(row)) for row in rows] == [None, INF, NAN, NAN]
