"""What the loop asks of a way of training. On-policy learning and self-play with search each provide it."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

from surefoot.algorithms.schedules import Position
from surefoot.training.episodes import Episodes

RATING = "match/elo"
"""A trainer that gives this metric has rated its current weights, which are then saved with it as their score."""


class Stage(NamedTuple):
    """How far a curriculum has come. The scores of different stages cannot be compared."""

    number: int = 0
    is_last: bool = True


class Played(Protocol):
    """What the loop counts of one round of collection."""

    steps: int
    agent_steps: int
    episodes: Episodes
    env_seconds: float
    """The part of the collection that the env took."""


P = TypeVar("P", bound=Played)


class Trainer(Protocol[P]):
    """Built as `cls(config, reporter, resumed, stack)`, which checks the settings and writes nothing."""

    main_group: str
    """The group whose return is the run's."""
    evaluate: Callable[[], dict[str, Any]] | None
    """Scores the current weights, if `eval.every_steps` is set."""

    @property
    def is_finished(self) -> bool:
        """Whether there is nothing left to learn, whatever the limits."""

    @property
    def stage(self) -> Stage: ...

    def prepare(self) -> list[str]:
        """Compile, before the clock starts. Gives the notes that the user should read first."""

    def start(self) -> None:
        """Begin a new run's first episodes."""

    def load(self, state: dict[str, Any], same_env: bool) -> bool:
        """Go on from a `state_dict` instead. Returns whether the episodes under way do too."""

    def collect(self) -> P | None:
        """None if a fault was answered before the round was through."""

    def learn(self, experience: P, at: Position) -> dict[str, Any]:
        """Update and verify the weights, and give the metrics. `at` is where the round began."""

    def description(self) -> dict[str, Any]:
        """What a checkpoint needs to rebuild the networks without the env."""

    def weights(self) -> dict[str, Any]: ...

    def state_dict(self, with_episodes: bool = True) -> dict[str, Any]:
        """Without the episodes under way it is sound also in the middle of a round, and calls no env or other rank."""
