from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import surefoot
from surefoot.config.fingerprints import fingerprint
from tests.projects import TINY
from tests.toys import Counter


def local_class(length):
    class Local(Counter):
        def __init__(self):
            super().__init__(length)

    return Local


@pytest.mark.parametrize(
    "make",
    [
        lambda n: partial(Counter, n),
        lambda n: partial(Counter, length=np.where(np.arange(5000) == 2500, n, 0)),
        lambda n: partial(Counter, SimpleNamespace(length=n)),
        lambda n: lambda: Counter(n),
        lambda n: lambda length=n: Counter(length),
        lambda n: eval(f"lambda: Counter({n})"),
        lambda n: eval("lambda: Counter(n)", {"n": n}),
        local_class,
    ],
)
def test_a_fingerprint_follows_the_code_and_what_it_holds(make):
    assert fingerprint(make(2)) == fingerprint(make(2)) != fingerprint(make(3))


def test_resume_finds_the_run_of_the_same_partial(project):
    first, second, again = (surefoot.train(partial(Counter, n), resume=True, quiet=True, **TINY) for n in (2, 3, 2))
    assert first.path == again.path != second.path
