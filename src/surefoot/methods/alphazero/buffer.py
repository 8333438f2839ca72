"""The replay buffer. A game enters only after it has been played again by the rules, and its targets checked."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from surefoot.algorithms.alphazero import value_targets
from surefoot.config.games import SelfPlay
from surefoot.config.references import USER_ERRORS
from surefoot.envs.game import STAY, Game, blank_positions, plane_shape, raised, try_advance
from surefoot.guard.incidents import Incident
from surefoot.methods.alphazero.examples import Examples, Symmetries, blank_examples
from surefoot.methods.alphazero.records import Record, pack, unpack

SUM_TOLERANCE = 0.01
"""Targets are stored in float16."""
GAMES_AT_A_TIME = 64
Problem = tuple[str, str]
"""A cause, and what a game or a position had."""
_MALFORMED = "transient-corruption", "arrays of the wrong shapes"


@dataclass(frozen=True)
class Accepted:
    record: Record
    result: float
    """For player 0. That of a resigned game is what search expected."""
    margin: float | None
    sides: np.ndarray
    """[T] 1 where player 0 moved, else -1"""


def _bad_targets(policy: np.ndarray, value: np.ndarray, legal: np.ndarray) -> Problem | None:
    sums = policy.sum(1, dtype=np.float32)
    if (sums == 0).any():
        return "zero-sum-normalisation", "a policy target that is all zeros, which is no distribution"
    if not (np.abs(sums - 1) <= SUM_TOLERANCE).all() or np.signbit(policy).any() or policy[~legal].any():
        return "transient-corruption", "a policy target that is not a distribution over the legal moves"
    if not (np.abs(value) <= 1).all():
        return "bad-reward", "a value target that is not a number from -1 to 1"
    return None


def _bad_examples(examples: Examples) -> Problem | None:
    if not torch.from_numpy(examples.planes).isfinite().all():
        return "bad-observation", "an observe() that is not finite in float16, where 65,504 is the largest number"
    if not (np.abs(examples.ownership) <= 1).all():
        return "bad-reward", "an ownership() that is not from -1 to 1"
    return _bad_targets(examples.policy, examples.value, examples.legal)


def _incident(problem: Problem, where: str, action: str) -> Incident:
    advice = "Run `surefoot check` on the source. If that finds nothing, suspect the machine's memory."
    return Incident(problem[0], f"{where} had {problem[1]}.", advice, action, evidence={"field": "replay"})


class ReplayBuffer:
    """Holds the latest positions in a ring, and the records from which they can be made again."""

    def __init__(self, game: Game, settings: SelfPlay) -> None:
        self._game, self._settings, self._capacity = game, settings, settings.replay_size
        self.ring, self._symmetries = blank_examples(game, self._capacity), Symmetries(game)
        self._records: deque[Record] = deque()
        self._held = self._end = 0
        """The positions in `_records`, and the row that the next one goes to."""
        self.total = 0
        """Positions that were ever accepted."""

    @staticmethod
    def position_bytes(game: Game) -> int:
        planes, height, width = plane_shape(game)
        return 2 * (planes + 1) * height * width + 5 * game.actions + 22

    def __len__(self) -> int:
        """The window that is sampled. It grows with the run, so that the first, random games are soon forgotten."""
        settings = self._settings
        return min(self._held, self._capacity, settings.replay_start + int(settings.replay_growth * self.total))

    def add(self, records: list[Record]) -> tuple[list[Accepted], list[Incident]]:
        """Take in the sound games, and give an incident for each of the others."""
        accepted, refused = self._take(records)
        self.total += sum(len(game.record) for game in accepted)
        while self._records and self._held - len(self._records[0]) >= len(self):
            self._held -= len(self._records.popleft())
        return accepted, refused

    def _take(self, records: list[Record]) -> tuple[list[Accepted], list[Incident]]:
        start = self._game.start()
        whole = [record for record in records if self._is_whole(record, start)]
        verdicts: list[Accepted | Problem] = [_MALFORMED] * (len(records) - len(whole))
        for first in range(0, len(whole), GAMES_AT_A_TIME):
            verdicts += self._replay(whole[first : first + GAMES_AT_A_TIME])
        problems = (each for each in verdicts if not isinstance(each, Accepted))
        refused = [_incident(each, "A game from self-play", "Refused that game and went on.") for each in problems]
        return [each for each in verdicts if isinstance(each, Accepted)], refused

    def _is_whole(self, record: Record, start: np.ndarray) -> bool:
        moves, actions = len(record), self._game.actions
        found = record.start.shape, record.start.dtype, record.policies.shape, record.values.shape
        return 0 < moves <= self._game.max_moves and found == (start.shape, start.dtype, (moves, actions), (moves,))

    def _replay(self, records: list[Record]) -> Iterator[Accepted | Problem]:
        """Play all the games again side by side, and store those that are sound."""
        positions, rows = blank_positions(self._game, len(records)), np.arange(len(records))
        positions.states[...] = np.stack([record.start for record in records])
        errors = try_advance(self._game, positions, np.full(len(records), STAY))
        lengths = np.array([len(record) for record in records])
        played = lengths - [record.resigned for record in records]
        actions = np.stack([np.pad(record.actions, (0, lengths.max() - len(record))) for record in records], 1)
        lawful, seen = np.asarray(((actions >= 0) & (actions < self._game.actions)).all(0)), []
        for t, moves in enumerate(actions * lawful):
            halved = torch.from_numpy(positions.planes).half().numpy()  # NumPy converts far more slowly.
            seen.append((halved, positions.legal.copy(), 1 - 2 * positions.player))
            lawful &= (t >= lengths) | (positions.legal[rows, moves] & ~positions.ended)
            errors |= try_advance(self._game, positions, np.where(lawful & (t < played), moves, STAY))
        fields = [np.stack(field, 1) for field in zip(*seen, strict=True)]
        for row, record in enumerate(records):
            if row in errors:
                yield errors[row][0], f"a position in which {errors[row][1]}"
                continue
            if not lawful[row] or positions.ended[row] == record.resigned:
                yield "transient-corruption", "moves that are not a whole game by the rules"
                continue
            planes, legal, sides = (field[row, : len(record)] for field in fields)
            result = float(record.values[-1] if record.resigned else positions.result[row])
            try:
                owners = None if record.resigned else self._game.ownership(positions.states[row])
                margin = None if record.resigned else self._game.margin(positions.states[row])
                ownership = sides[:, None] * (0 if owners is None else np.reshape(owners, planes[0, 0].size))
            except USER_ERRORS as error:
                cause, text = raised(error)
                yield cause, f"an ending in which {text}"
                continue
            value = sides * value_targets(record.values, result, self._settings.value_lambda)
            known = np.full(len(record), owners is not None)
            decided, lead = np.ones(len(record), bool), sides * float(margin or 0)
            examples = Examples(planes, legal, record.policies, value, ownership, known, decided, lead)
            if not (problem := _bad_examples(examples)):
                self._store(record, examples)
            yield problem or Accepted(record, result, margin, sides)

    def _store(self, record: Record, examples: Examples) -> None:
        rows = (self._end + np.arange(len(record))) % self._capacity
        for stored, field in zip(self.ring, examples, strict=True):
            stored[rows[-self._capacity :]] = field[-self._capacity :]
        self._records.append(record)
        self._held, self._end = self._held + len(record), (self._end + len(record)) % self._capacity

    def draw(self, count: int) -> tuple[np.ndarray, list[Incident]]:
        """`count` random rows of the ring, from torch's generator. Their targets are checked once more."""
        rows = self._random_rows(count)
        distinct = np.unique(rows)
        problem = _bad_targets(self.ring.policy[distinct], self.ring.value[distinct], self.ring.legal[distinct])
        if problem is None:
            return rows, []
        action = "Made the buffer anew from the records of its games, and went on."
        incidents = [_incident(problem, "A position in the replay buffer", action), *self.rebuild()]
        return self._random_rows(count), incidents

    def _random_rows(self, count: int) -> np.ndarray:
        ages = torch.randint(len(self), (count,)).numpy() if len(self) else np.arange(0)
        return (self._end - 1 - ages) % self._capacity

    def minibatch(self, rows: np.ndarray, device: torch.device) -> Examples:
        """Those rows, each under a random symmetry."""
        return self._symmetries.minibatch(self.ring, rows, device)

    def rebuild(self) -> list[Incident]:
        """Make the ring anew from the records, which repairs whatever has written to it."""
        records, self._held = list(self._records), 0
        self._records.clear()
        return self._take(records)[1]

    def state_dict(self) -> dict[str, Any]:
        return {"games": pack(list(self._records)), "total": self.total}

    def load_state_dict(self, state: dict[str, Any]) -> list[Incident]:
        self._records, self.total = deque(unpack(state["games"])), state["total"]
        return self.rebuild()
