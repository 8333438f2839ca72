"""`surefoot gtp`."""

import sys
from typing import Any

from surefoot.cli.arguments import RunFolder, Settings, Trust, WhichCheckpoint
from surefoot.errors import UsageError


def gtp(
    run: RunFolder,
    settings: Settings = None,
    checkpoint: WhichCheckpoint = "last",
    trust: Trust = False,
) -> None:
    """Play Go over standard input and output, as a GTP 2 engine."""
    import torch

    from surefoot.config import layers
    from surefoot.config.text import parse_overrides
    from surefoot.methods.choice import stored_method
    from surefoot.runs.checkpoints import find_checkpoint
    from surefoot.runs.trust import granted
    from surefoot.tasks.go.game import Go
    from surefoot.tasks.go.gtp_server import Engine

    found, given = find_checkpoint(run, checkpoint), layers.layer({"threads": 1, **parse_overrides(settings or [])})
    method = stored_method(found.record)

    def load(given: layers.Layer) -> Any:
        with granted(trust):
            return method.load(run, found, found.record["main_group"], given.get("device", "cpu"), given)

    first = load(given) if issubclass(Go, method.plays) else None
    if first is None or not isinstance(first.game, Go):
        raise UsageError(f"{run} was not trained on Go, and GTP knows no other game.")
    torch.set_num_threads(first.config.threads or 1)
    own_size = first.game.size

    def player_for(size: int) -> tuple[Any, Any]:
        agent = first if size == own_size else load(layers.merge(given, {"env": {"size": size}}))
        if size != found.record["board"]["width"]:
            print(f"surefoot: this network was not trained on {size}x{size}, and is weaker there.", file=sys.stderr)
        return agent.game, agent.act

    Engine(player_for, own_size).serve(sys.stdin.buffer, sys.stdout.buffer)
