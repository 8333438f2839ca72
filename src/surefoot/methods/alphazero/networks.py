"""The network of a `Game`: a new one, a stored one, or one that another program has published."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch

from surefoot.config.schema import Config
from surefoot.config.variables import expand
from surefoot.envs.game import Game, plane_shape
from surefoot.errors import UsageError
from surefoot.policy.board import SIZE_SETTINGS, BoardSpec, GameNetwork
from surefoot.policy.published.contents import Contents
from surefoot.policy.published.files import new_network, read_published
from surefoot.policy.size import COPIES_TO_TRAIN, require_room
from surefoot.rollouts.policies import copy_weights
from surefoot.runs.checkpoints import Checkpoint, find_checkpoint, method_name

METHOD = "alphazero"
NAME = "player"
"""Of the one policy, and the one group, in such a run."""
_read_before: ContextVar[Contents | None] = ContextVar("read_before", default=None)


def game_for(network: GameNetwork, game: Game) -> Game:
    """`game`, with the planes that the network takes."""
    return game.observed_by(network.spec.family) if network.spec.family else game


def _spec(game: Game, blocks: int, channels: int, design: dict[str, Any] | None = None) -> BoardSpec:
    planes, height, width = plane_shape(game.observed_by(design["family"]) if design else game)
    if design and (size := design.get("size", width)) != width:
        raise UsageError(f"This network plays only on {size}x{size}, not on {width}x{width}.")
    return BoardSpec(
        planes=planes,
        height=height,
        width=width,
        actions=int(game.actions),
        actions_are_points=bool(game.actions_are_points),
        blocks=blocks,
        channels=channels,
        design=design,
    )


def _trainable(spec: BoardSpec, config: Config) -> GameNetwork:
    require_room(spec.weights, COPIES_TO_TRAIN, SIZE_SETTINGS, config.device)
    return new_network(spec)


def _from_checkpoint(game: Game, config: Config, checkpoint: Checkpoint) -> GameNetwork:
    """A published network keeps its own shape."""
    stored = checkpoint.record.get("board", {})
    if stored.get("design"):
        spec = _spec(game, stored["blocks"], stored["channels"], stored["design"])
    else:
        spec = _spec(game, config.network.blocks, config.network.channels)
    network = _trainable(spec, config)
    copy_weights(network, checkpoint, NAME)
    return network


@contextlib.contextmanager
def reading_once(path: Path) -> Iterator[Contents]:
    """A published file. Within the block, `init_from` takes it to be the one that it names, and reads nothing."""
    found = read_published(path)
    token = _read_before.set(found)
    try:
        yield found
    finally:
        _read_before.reset(token)


def _from_file(game: Game, config: Config, path: Path) -> GameNetwork:
    found = _read_before.get() or read_published(path)
    network = _trainable(_spec(game, found.blocks, found.channels, found.design), config)
    network.load_state_dict({key: torch.from_numpy(weight.copy()) for key, weight in found.weights.items()})
    return network


def build_network(game: Game, config: Config, resumed: Checkpoint | None) -> GameNetwork:
    """With the weights of the checkpoint that is resumed, or else of `init_from`, or else new ones."""
    if resumed:
        stored = BoardSpec(**resumed.record["board"])
        if stored != _spec(game, stored.blocks, stored.channels, stored.design):
            raise UsageError("The board cannot change on resume. Give another --out, with init_from for the weights.")
        return _from_checkpoint(game, config, resumed).to(config.device)
    if not config.init_from:
        return _trainable(_spec(game, config.network.blocks, config.network.channels), config).to(config.device)
    path = Path(expand(config.init_from))
    try:
        network = (
            _from_file(game, config, path) if path.is_file() else _from_checkpoint(game, config, find_checkpoint(path))
        )
    except UsageError as error:
        raise UsageError(f"init_from={config.init_from}: {error}") from None
    return network.to(config.device)


def load_network(checkpoint: Checkpoint, game: Game | None = None) -> GameNetwork:
    """A stored network, on the board of `game` if that is given."""
    if method_name(checkpoint.record) != METHOD:
        raise UsageError(f"{checkpoint.path} was not trained on a Game.")
    stored = BoardSpec(**checkpoint.record["board"])
    network = new_network(_spec(game, stored.blocks, stored.channels, stored.design) if game else stored)
    copy_weights(network, checkpoint, NAME)
    return network
