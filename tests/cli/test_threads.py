"""How long torch's idle threads spin, by OpenMP's own account."""

import re
import sys

import pytest

from surefoot.cli import SPINS
from tests.processes import COMMAND, finished

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="torch uses GNU OpenMP on Linux alone")


@pytest.fixture(autouse=True)
def nothing_chosen(monkeypatch):
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    monkeypatch.setenv("OMP_DISPLAY_ENV", "VERBOSE")


@pytest.mark.parametrize(("chosen", "spins"), [({}, SPINS), ({"OMP_WAIT_POLICY": "PASSIVE"}, 0)])
def test_a_command_shortens_the_spin_unless_the_user_chose(monkeypatch, tmp_path, chosen, spins):
    for name, value in chosen.items():
        monkeypatch.setenv(name, value)
    _, text = finished(COMMAND, "eval", tmp_path / "absent")
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", text)) == {str(spins)}


def test_a_watched_script_keeps_its_environment(tmp_path):
    (tmp_path / "show.py").write_text("import os\nprint('spins:', os.environ.get('GOMP_SPINCOUNT'))\n")
    _, text = finished(COMMAND, "watch", "show.py", cwd=tmp_path)
    assert "spins: None" in text
