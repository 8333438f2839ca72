import sys

import pytest

from surefoot.config.references import resolve
from surefoot.errors import UsageError

ENV = """
import consts
from helpers.deep import DEEP

def values():
    import consts as again, late
    return consts.VALUE, DEEP, late.LATE, again is consts
"""


@pytest.fixture
def two_projects(project):
    for number in (1, 2):
        files = {"env.py": ENV, "consts.py": f"VALUE = {number}", "late.py": f"LATE = {number}"}
        project({f"p{number}/{name}": text for name, text in (files | {"helpers/deep.py": f"DEEP = {number}"}).items()})


def test_each_project_gets_its_own_modules(two_projects):
    for number in (1, 2, 1, 2):
        assert resolve(f"p{number}/env.py:values", "source")() == (number, number, number, True)


def test_a_module_that_the_programs_own_folder_would_hide_is_refused(two_projects, tmp_path):
    sys.path.insert(0, str(tmp_path / "p1"))
    assert resolve("p1/env.py:values", "source")()[0] == 1
    with pytest.raises(UsageError, match=r"import consts. would find .*p1"):
        resolve("p2/env.py:values", "source")
