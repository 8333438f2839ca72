"""A user's project in a temporary folder, and runs that take no time."""

import sys

import pytest
import yaml

TINY = {"steps": 16, "num_envs": 2, "rollout_steps": 8, "network.hidden": [], "fused": False, "eval.episodes": 2}
TINY |= {"algorithm.epochs": 1, "algorithm.minibatches": 1}
WORDS = [f"{key}={value}" for key, value in TINY.items()]
ENV = """
from tests.toys import Counter
class Task(Counter):
    def __init__(self, **options):
        super().__init__({length})
"""
ENCODER = """
import torch
class Encoder(torch.nn.Linear):
    def __init__(self, space, width=2):
        super().__init__(space.shape[0], width)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes files. Each call also forgets what was imported from them, as a new process would have."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [place for place in sys.path if place])
    search_path = list(sys.path)

    def write(files=None):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        sys.path[:] = search_path
        sys.path_importer_cache.clear()
        places = {name: vars(module).get("__spec__") for name, module in list(sys.modules.items()) if module}
        for name, spec in places.items():
            if spec and str(tmp_path) in f"{spec.origin}{spec.submodule_search_locations}":
                del sys.modules[name]

    yield write
    write()


def edit_settings(run, **changes):
    file = run / "config.yaml"
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | changes))


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
