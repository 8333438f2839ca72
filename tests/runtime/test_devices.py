import contextlib
from types import SimpleNamespace

import torch

from surefoot.runtime.devices import Graphed


def test_a_graph_warms_up_on_a_side_stream_that_is_joined_at_both_ends(monkeypatch):
    events = []

    def stream(name):
        return SimpleNamespace(name=name, wait_stream=lambda other: events.append(f"{name} waits for {other.name}"))

    monkeypatch.setattr(torch.cuda, "current_stream", lambda: stream("main"))
    monkeypatch.setattr(torch.cuda, "Stream", lambda: stream("side"))
    monkeypatch.setattr(torch.cuda, "stream", lambda on: contextlib.nullcontext(events.append(f"on {on.name}")))
    Graphed(lambda: events.append("work"))()
    assert events == ["side waits for main", "on side", "work", "main waits for side"]
