"""The network of a `Game`: a new one, or a stored one."""

from surefoot.config.schema import Config
from surefoot.envs.game import Game, plane_shape
from surefoot.errors import UsageError
from surefoot.policy.board import SIZE_SETTINGS, BoardNetwork, BoardSpec
from surefoot.policy.size import COPIES_TO_TRAIN, require_room
from surefoot.rollouts.policies import copy_weights
from surefoot.runs.checkpoints import Checkpoint, find_checkpoint, method_name

METHOD = "alphazero"
NAME = "player"
"""Of the one policy, and the one group, in such a run."""


def _spec(game: Game, blocks: int, channels: int) -> BoardSpec:
    planes, height, width = plane_shape(game)
    return BoardSpec(
        planes=planes,
        height=height,
        width=width,
        actions=int(game.actions),
        actions_are_points=bool(game.actions_are_points),
        blocks=blocks,
        channels=channels,
    )


def build_network(game: Game, config: Config, resumed: Checkpoint | None) -> BoardNetwork:
    """With the weights of the checkpoint that is resumed, or else of `init_from`, or else new ones."""
    spec = _spec(game, config.network.blocks, config.network.channels)
    require_room(spec.weights, COPIES_TO_TRAIN, SIZE_SETTINGS, config.device)
    network = BoardNetwork(spec)
    if resumed:
        if BoardSpec(**resumed.record["board"]) != network.spec:
            raise UsageError("The board cannot change on resume. Give another --out, with init_from for the weights.")
        copy_weights(network, resumed, NAME)
    elif config.init_from:
        try:
            copy_weights(network, find_checkpoint(config.init_from), NAME)
        except UsageError as error:
            raise UsageError(f"init_from={config.init_from}: {error}") from None
    return network.to(config.device)


def load_network(checkpoint: Checkpoint, game: Game | None = None) -> BoardNetwork:
    """A stored network, on the board of `game` if that is given."""
    if method_name(checkpoint.record) != METHOD:
        raise UsageError(f"{checkpoint.path} was not trained on a Game.")
    stored = BoardSpec(**checkpoint.record["board"])
    network = BoardNetwork(_spec(game, stored.blocks, stored.channels) if game else stored)
    copy_weights(network, checkpoint, NAME)
    return network
