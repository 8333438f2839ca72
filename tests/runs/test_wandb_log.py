import sys
import types

import pytest

from surefoot.config.schema import Config
from surefoot.runs.wandb_log import WandBLog


@pytest.mark.parametrize(
    ("words", "private"),
    [([], False), (["env.api_key=made-up-1"], True), (["made-up-1"], True), (["--token", "t"], True)],
)
def test_no_secret_goes_with_the_settings_or_the_command_line(tmp_path, monkeypatch, words, private):
    sent = {}
    fake = types.SimpleNamespace(Settings=dict, init=lambda **given: sent.update(given) or fake)
    fake.define_metric = lambda *_, **__: None
    monkeypatch.setitem(sys.modules, "wandb", fake)
    monkeypatch.setattr(sys, "argv", ["train.py", "steps=5", *words])
    monkeypatch.setenv("PROJECT", "tests")
    config = Config(source="cartpole", wandb={"project": "${env:PROJECT}"}, env={"api_key": "made-up-1", "level": 2})
    WandBLog(config, tmp_path, "id", pytest.fail)
    assert (sent["config"]["env"], sent["settings"]["x_disable_meta"]) == ({"api_key": "***", "level": 2}, private)
    assert (sent["project"], sent["config"]["wandb"]["project"]) == ("tests", "${env:PROJECT}")
