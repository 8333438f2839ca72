"""Matches between two players of a `Game`: random openings, each played twice with the colours swapped."""

from collections.abc import Callable

import numpy as np

from surefoot.envs.game import STAY, Game, Outcome, Positions, calling, describe, flaws, random_opening, try_advance
from surefoot.errors import EnvError, NumericalFault
from surefoot.runtime.faults import ENV_ERROR
from surefoot.search.one_game import Limits, OneGameSearch
from surefoot.search.searcher import Searcher

Player = Callable[[np.ndarray], np.ndarray]
"""From states [B, ...] to actions [B]."""
Pairing = tuple[list[int], int]
"""The opening's moves, and which player we are."""
GAMES_AT_A_TIME, TRIES_FOR_A_NEW_OPENING = 256, 20


def _require_sound(game: Game, found: dict[int, tuple[str, str]]) -> None:
    if found:
        cause, text = next(iter(found.values()))
        message = f"{cause}: {type(game).__name__}.{text}, in a match."
        raise EnvError(message) if cause == ENV_ERROR else NumericalFault(message, cause)


def searching_player(search: Searcher, noise: np.random.Generator | None = None, strict: bool = True) -> Player:
    def choose(states: np.ndarray) -> np.ndarray:
        found = search(states, noise)
        _require_sound(search.game, found.flaws if strict else {})
        return found.action

    return choose


def one_game_player(search: OneGameSearch, limits: Limits) -> Player:
    return lambda states: np.array([search.choose(state, limits) for state in states])


def random_player(game: Game, random: np.random.Generator) -> Player:
    return lambda states: (describe(game, states).legal + random.random((len(states), game.actions))).argmax(1)


def pairings(game: Game, count: int, moves: int, random: np.random.Generator) -> list[Pairing]:
    """An opening comes twice only where the game has too few."""
    openings: dict[tuple[int, ...], None] = {}
    chosen: list[Pairing] = []
    while len(chosen) < count:
        for _ in range(TRIES_FOR_A_NEW_OPENING):
            with calling(game):
                opening = random_opening(game, game.start(), moves, random, game.openers)
            if tuple(opening) not in openings:
                break
        openings[tuple(opening)] = None
        chosen += [(opening, 0), (opening, 1)]
    return chosen[:count]


def play_match(
    game: Game,
    ours: Player,
    theirs: Player,
    games: list[Pairing],
    strict: bool = True,
    at_a_time: int = GAMES_AT_A_TIME,
) -> list[Outcome]:
    """Unless `strict`, a game in which the `Game` gives something unusable is our loss, not a NumericalFault."""
    parts = (games[first : first + at_a_time] for first in range(0, len(games), at_a_time))
    return [outcome for part in parts for outcome in _play_together(game, ours, theirs, part, strict)]


def _opened(game: Game, games: list[Pairing]) -> Positions:
    states = np.stack([game.start() for _ in games])
    for state, (opening, _) in zip(states, games, strict=True):
        for action in opening:
            game.play(state, action)
    return describe(game, states)


def _play_together(game: Game, ours: Player, theirs: Player, games: list[Pairing], strict: bool) -> list[Outcome]:
    positions, void = _opened(game, games), np.zeros(len(games), bool)
    we_are, lengths = np.array([player for _, player in games]), np.array([len(opening) for opening, _ in games])
    errors: dict[int, tuple[str, str]] = {}
    while True:
        found = flaws(positions) | errors
        _require_sound(game, found if strict else {})
        void[list(found)] = True
        if not (going := ~positions.ended & ~void).any():
            break
        if lengths[going].max() >= game.max_moves:
            raise EnvError(f"A game of {type(game).__name__} went on past max_moves={game.max_moves}.")
        actions, our_turn = np.full(len(games), STAY), positions.player == we_are
        for player, rows in ((ours, going & our_turn), (theirs, going & ~our_turn)):
            if rows.any():
                actions[rows] = player(positions.states[rows])
        errors = try_advance(game, positions, actions)
        lengths += going
    sides, margins = (1 - 2 * we_are).tolist(), [game.margin(state) for state in positions.states]
    results = np.where(void, 2 * we_are - 1, positions.result).tolist()
    return [
        Outcome(side * result, length, None if margin is None else side * margin)
        for side, result, length, margin in zip(sides, results, lengths.tolist(), margins, strict=True)
    ]


def points(outcomes: list[Outcome]) -> float:
    """1 for a win and a half for a draw."""
    return float(sum(1 + np.sign(outcome.result) for outcome in outcomes) / 2)
