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
    from surefoot.runs.checkpoints import find_checkpoint
    from surefoot.runs.trust import granted
    from surefoot.tasks.go.game import Go
    from surefoot.tasks.go.gtp_server import Engine
    from surefoot.training.selfplay.networks import plays_a_game
    from surefoot.training.trained import game_agent

    found, given = find_checkpoint(run, checkpoint), layers.layer({"threads": 1, **parse_overrides(settings or [])})
    with granted(trust):
        first = game_agent(run, found, given) if plays_a_game(found) else None
    if first is None or not isinstance(first.game, Go):
        raise UsageError(f"{run} was not trained on Go, and GTP knows no other game.")
    torch.set_num_threads(first.config.threads or 1)
    own_size = first.game.size

    def seat(size: int) -> tuple[Any, Any]:
        with granted(trust):
            agent = first if size == own_size else game_agent(run, found, layers.merge(given, {"env": {"size": size}}))
        if size != found.record["board"]["width"]:
            print(f"surefoot: this network was not trained on {size}x{size}, and is weaker there.", file=sys.stderr)
        return agent.game, agent.act

    Engine(seat, own_size).serve(sys.stdin.buffer, sys.stdout.buffer)
