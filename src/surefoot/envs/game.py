"""`Game`, the contract for turn-based games that search can copy and step. Axes: B positions, A actions, H x W."""

import contextlib
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from surefoot.config.references import USER_ERRORS, describe_exception
from surefoot.errors import EnvError, SurefootError, UsageError

STAY = -1
"""In the place of an action: leave the position as it is."""


class Positions(NamedTuple):
    """A batch of states, and all that search needs to know of them."""

    states: np.ndarray
    """[B, ...]"""
    planes: np.ndarray
    """[B, P, H, W] float32"""
    legal: np.ndarray
    """[B, A] bool"""
    player: np.ndarray
    """[B] int8"""
    ended: np.ndarray
    """[B] bool. Where it is true, only `result` is up to date."""
    result: np.ndarray
    """[B] float32, for player 0; 0 until the game has ended."""


@dataclass(frozen=True)
class Outcome:
    """One game of a match, from our side."""

    result: float
    length: int
    margin: float | None


class Recorded(NamedTuple):
    """A game that somebody has played. T is the number of moves."""

    name: str
    start: np.ndarray
    actions: np.ndarray
    """[T]"""
    shown: np.ndarray
    """[T] false for a move that is not to be imitated"""
    result: float | None
    """For player 0, if it is known."""


class Recordings(NamedTuple):
    games: list[Recorded]
    unusable: list[tuple[str, str]]
    """The name of each other game, and the rest of a sentence that says what is wrong with it."""


class Game(ABC):
    """Two players, no chance, nothing hidden. A state is one NumPy array of numbers that holds all that matters."""

    actions: int
    """Actions are numbered from 0 up to this."""
    max_moves: int
    """No game is longer."""
    actions_are_points = False
    """Whether the first H x W actions are the board's points, row by row. The network then learns faster."""

    @abstractmethod
    def start(self) -> np.ndarray:
        """A new first state."""

    @abstractmethod
    def player(self, state: np.ndarray) -> int:
        """Who moves now, 0 or 1. Turns need not alternate."""

    @abstractmethod
    def legal(self, state: np.ndarray) -> np.ndarray:
        """[A] true where allowed. At least one action is, until the game has ended."""

    @abstractmethod
    def play(self, state: np.ndarray, action: int) -> None:
        """Make a legal move, changing `state` in place."""

    @abstractmethod
    def result(self, state: np.ndarray) -> float | None:
        """None while the game goes on. Then from -1 to 1 for player 0: above 0 is a win, and 0 a draw."""

    @abstractmethod
    def observe(self, state: np.ndarray) -> np.ndarray:
        """[P, H, W] what the network sees, from the side of the player to move, in numbers of about -1 to 1."""

    def symmetries(self, board: np.ndarray, policy: np.ndarray) -> Sequence[tuple[np.ndarray, np.ndarray]]:
        """`board` [H, W] and `policy` [A], rearranged in each way that leaves the game the same."""
        return []

    def ownership(self, state: np.ndarray) -> np.ndarray | None:
        """[H, W] at the end: 1 where player 0 holds the point, -1 where player 1 does. An extra target to learn."""
        return None

    def margin(self, state: np.ndarray) -> float | None:
        """At the end: player 0's lead in points, which `eval` reports as `score_margin`."""
        return None

    def openers(self, state: np.ndarray) -> np.ndarray:
        """[A] the legal moves from which a match draws its random openings."""
        return self.legal(state)

    def varied_start(self, random: np.random.Generator) -> np.ndarray:
        """A first state for self-play, which may vary in such things as a handicap."""
        return self.start()

    def advance(self, positions: Positions, actions: np.ndarray) -> None:
        """Play `actions` [B], each legal or STAY, and fill in the other fields. Override it to compile a game."""
        for row, action in enumerate(actions.tolist()):
            _advance_row(self, positions, row, action)

    def observed_by(self, family: str) -> "Game":
        """The same game with the planes of a published network. Its states may be longer, and this one takes them."""
        raise UsageError(f"That is a network for Go, and cannot play {type(self).__name__}.")

    def forecast(self, states: np.ndarray, ownership: np.ndarray) -> np.ndarray | None:
        """[B] the `margin` that follows from the expected `ownership` [B, H x W]. Both are player 0's."""
        return None

    def win_chance(self, value: float, margin: float) -> float:
        """From a player's expected result and margin."""
        return (1 + value) / 2

    def ending_moves(self, states: np.ndarray) -> np.ndarray:
        """[B] a move that would end the game, or STAY. The search of one game looks at it, whatever its prior."""
        return np.full(len(states), STAY)

    def recordings(self, path: Path) -> Recordings:
        """The games in a file or a folder, for `imitation.demonstrations`."""
        raise UsageError(f"imitation.demonstrations: {type(self).__name__} has no recordings() to read {path} with.")

    def likely_ownership(self, state: np.ndarray) -> np.ndarray | None:
        """[H, W] an estimate of `ownership` for a game that was not played out."""
        return None

    def play_engine(
        self, command: str, choose: Callable[[np.ndarray], int], games: list[tuple[list[int], int]], folder: Path
    ) -> Iterator[Outcome]:
        """Play `games`, each an opening and our player, against an outside program, and save them in `folder`."""
        raise UsageError(f"--opponent gtp:{command}: only Go can be played over GTP.")


def _advance_row(game: Game, positions: Positions, row: int, action: int) -> None:
    state = positions.states[row]
    if action != STAY:
        game.play(state, action)
    result = game.result(state)
    positions.ended[row], positions.result[row] = result is not None, result or 0.0
    if result is None:
        positions.player[row], positions.legal[row] = game.player(state), game.legal(state)
        positions.planes[row] = game.observe(state)


def require_usable(game: Game) -> Game:
    """`game`, if its sizes and its first position have the right form. `check_env` goes much further."""
    name, start = type(game).__name__, game.start()
    for size in ("actions", "max_moves"):
        if not isinstance(value := getattr(game, size, None), int | np.integer) or value < 1:
            raise UsageError(f"{name}.{size} should be a whole number from 1 up, and is {value!r}.")
    if not isinstance(start, np.ndarray) or start.dtype.kind not in "biuf" or not start.ndim:
        raise UsageError(f"{name}.start() should return a NumPy array of numbers, and returned {start!r}.")
    if game.result(start) is not None:
        raise UsageError(f"{name}.result() should be None while the game goes on, but is not at the start.")
    if len(shape := np.shape(game.observe(start))) != 3:
        raise UsageError(f"{name}.observe() should return [planes, height, width], and returned {list(shape)}.")
    if (found := np.shape(game.legal(start))) != (game.actions,):
        raise UsageError(f"{name}.legal() should return a mask of [{game.actions}], and returned {list(found)}.")
    if game.actions_are_points and game.actions < shape[1] * shape[2]:
        raise UsageError(f"{name}.actions_are_points is set, but there are fewer actions than points.")
    for order, what in zip(permutations(game), ("board", "policy"), strict=True):
        if (np.sort(order) != order[0]).any():
            raise UsageError(f"{name}.symmetries() should only rearrange the entries of the {what}.")
    return game


def blank_positions(game: Game, rows: int) -> Positions:
    start = game.start()
    return Positions(
        np.zeros((rows, *start.shape), start.dtype),
        np.zeros((rows, *plane_shape(game)), np.float32),
        np.zeros((rows, game.actions), bool),
        np.zeros(rows, np.int8),
        np.zeros(rows, bool),
        np.zeros(rows, np.float32),
    )


def describe(game: Game, states: np.ndarray) -> Positions:
    """The positions of a copy of `states` [B, ...]."""
    positions = blank_positions(game, len(states))
    positions.states[...] = states
    advance(game, positions, np.full(len(states), STAY))
    return positions


@contextlib.contextmanager
def calling(game: Game) -> Iterator[None]:
    """Turn what the game's own code raises into an EnvError that names its line."""
    try:
        yield
    except SurefootError:
        raise
    except USER_ERRORS as error:
        raise EnvError(f"{type(game).__name__} raised {describe_exception(error)}") from error


def advance(game: Game, positions: Positions, actions: np.ndarray) -> None:
    with calling(game):
        game.advance(positions, actions)


def raised(error: BaseException) -> tuple[str, str]:
    """An exception from a game's own code, in the form that `flaws` gives: the method, the error and its line."""
    names = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
    method = next((name for name in names if hasattr(Game, name)), "advance")
    return "env-error", f"{method}() raised {describe_exception(error)}"


def try_advance(game: Game, positions: Positions, actions: np.ndarray) -> dict[int, tuple[str, str]]:
    """Like `advance`, but gives a flaw for each row in which the game raised, and ends that row as a draw."""
    errors: dict[int, tuple[str, str]] = {}
    if type(game).advance is Game.advance:
        for row, action in enumerate(actions.tolist()):
            try:
                _advance_row(game, positions, row, action)
            except USER_ERRORS as error:
                errors[row] = raised(error)
    else:
        try:
            game.advance(positions, actions)
        except USER_ERRORS as error:
            errors = dict.fromkeys(range(len(actions)), raised(error))
    if errors:
        positions.ended[list(errors)], positions.result[list(errors)] = True, 0
    return errors


def plane_shape(game: Game) -> tuple[int, ...]:
    return np.shape(game.observe(game.start()))


def permutations(game: Game) -> tuple[np.ndarray, np.ndarray]:
    """For each of S symmetries, the identity first: where each point [S, H x W] and each action [S, A] comes from."""
    _, height, width = plane_shape(game)
    identity = np.arange(height * width).reshape(height, width), np.arange(game.actions)
    pairs = [identity, *game.symmetries(*identity)]
    distinct = dict.fromkeys((tuple(np.ravel(board)), tuple(policy)) for board, policy in pairs)
    return np.array([board for board, _ in distinct]), np.array([policy for _, policy in distinct])


def flaws(positions: Positions) -> dict[int, tuple[str, str]]:
    """The guard's first border: the cause and a description for each row that search cannot use."""
    going, planes = ~positions.ended, positions.planes.reshape(len(positions.planes), -1)
    with np.errstate(invalid="ignore", over="ignore"):
        # Faster than isfinite or sum. A product with ones would wake BLAS's threads, which spin on torch's cores.
        totals = np.einsum("bp->b", planes)
    tests: list[tuple[Any, str, str]] = [
        (going & ~np.isfinite(totals), "bad-observation", "observe() gave a number that is not finite"),
        (going & ~positions.legal.any(1), "empty-action-mask", "legal() allowed no move, though result() was None"),
        (~(np.abs(positions.result) <= 1), "bad-reward", "result() was not a number from -1 to 1"),
    ]
    return {row: (cause, text) for bad, cause, text in tests for row in bad.nonzero()[0].tolist()}


def random_opening(
    game: Game, state: np.ndarray, moves: int, random: np.random.Generator, among: Callable[[np.ndarray], np.ndarray]
) -> list[int]:
    """Make up to `moves` random moves on `state`, each `among` those allowed, stopping short of the game's end."""
    played: list[int] = []
    while len(played) < moves and len(options := np.flatnonzero(among(state))):
        action, after = int(random.choice(options)), state.copy()
        game.play(after, action)
        if game.result(after) is not None:
            break
        state[...] = after
        played.append(action)
    return played
