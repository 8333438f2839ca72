"""Plays a `Game` at random and tests what search and the replay buffer rely on."""

from typing import Any

import numpy as np

from surefoot.envs.game import (
    STAY,
    Game,
    Positions,
    blank_positions,
    calling,
    describe,
    flaws,
    permutations,
    require_usable,
)
from surefoot.errors import EnvError

Flaw = tuple[str, str]


def _require(holds: Any, moves: list[int], complaint: str) -> None:
    if not np.all(holds):
        raise EnvError(f"The game breaks the Game contract after the moves {moves}: {complaint}.")


def _same(one: Positions, other: Positions) -> bool:
    fields = ("states", "ended", "result") if one.ended[0] else Positions._fields
    return all(np.array_equal(getattr(one, name), getattr(other, name), equal_nan=True) for name in fields)


def _look(game: Game, state: np.ndarray, moves: list[int]) -> Positions:
    """The position, once the methods that should only read it have shown that they do."""
    seen, plain = describe(game, state[None]), blank_positions(game, 1)
    plain.states[0] = state
    Game.advance(game, plain, np.array([STAY]))
    _require(plain.states[0] == state, moves, "player(), legal(), result() or observe() changed the state")
    _require(_same(seen, plain), moves, "advance() disagrees with the other methods")
    _require(seen.ended[0] or game.player(state) in (0, 1), moves, "player() should be 0 or 1")
    return seen


def _play_once(game: Game, random: np.random.Generator) -> tuple[list[int], list[Positions], Flaw | None]:
    state, seen = game.start(), []
    moves: list[int] = []
    _require(not np.shares_memory(state, game.start()), [], "start() should return a new array each time")
    while True:
        seen.append(_look(game, state, moves))
        if (found := flaws(seen[-1])) or seen[-1].ended[0]:
            return moves, seen, found.get(0)
        _require(len(moves) < game.max_moves, moves, f"it has not ended within max_moves={game.max_moves}")
        moves.append(int(random.choice(np.flatnonzero(seen[-1].legal[0]))))
        game.play(state, moves[-1])
        _require((state != seen[-1].states[0]).any(), moves, "play() should change the state in place")


def _check_repeatable(game: Game, moves: list[int], seen: list[Positions]) -> None:
    """Backwards and then forwards, as search jumps about too."""
    for t in [*reversed(range(len(moves))), *range(len(moves))]:
        again = describe(game, seen[t].states)
        game.advance(again, np.array([moves[t]]))
        complaint = "the same move on a copy of the state gave another position, so the state does not hold it all"
        _require(_same(again, seen[t + 1]), moves[: t + 1], complaint)


def _check_symmetries(game: Game, moves: list[int], seen: list[Positions]) -> None:
    """The mirrored moves must give the mirrored game. Only a symmetry that the start has can be tried so."""
    planes = [position.planes[0].reshape(len(position.planes[0]), -1) for position in seen]
    for points, actions in zip(*permutations(game), strict=True):
        if not np.allclose(planes[0][:, points], planes[0], atol=1e-5):
            continue
        mirrored, complaint = describe(game, game.start()[None]), "one of symmetries() does not leave the game the same"
        for t, move in enumerate(moves):
            alike = np.allclose(mirrored.planes[0].reshape(planes[t].shape), planes[t][:, points], atol=1e-5)
            _require(alike and (mirrored.legal[0] == seen[t].legal[0, actions]).all(), moves[:t], complaint)
            game.advance(mirrored, np.flatnonzero(actions == move))
        _require(mirrored.ended[0] and np.isclose(mirrored.result[0], seen[-1].result[0]), moves, complaint)


def _check_ending(game: Game, moves: list[int], last: Positions) -> None:
    owners, margin, shape = game.ownership(last.states[0]), game.margin(last.states[0]), last.planes.shape[2:]
    fits = owners is None or (np.shape(owners) == shape and np.abs(owners).max() <= 1)
    _require(fits, moves, f"ownership() should be {list(shape)}, from -1 to 1")
    _require(margin is None or np.isfinite(margin), moves, "margin() is not finite")


def try_game(game: Game, steps: int) -> list[tuple[Flaw, list[int]]]:
    """Each unusable value in about `steps` of play, with the moves before it. Any other breach raises EnvError."""
    random, found = np.random.default_rng(0), []
    with calling(game):
        require_usable(game)
        while steps > 0:
            moves, seen, flaw = _play_once(game, random)
            steps -= len(seen)
            if flaw:
                found.append((flaw, moves))
                continue
            _check_repeatable(game, moves, seen)
            _check_symmetries(game, moves, seen)
            _check_ending(game, moves, seen[-1])
    return found


def check_game(game: Game, steps: int) -> None:
    for (_, text), moves in try_game(game, steps):
        _require(False, moves, text)
