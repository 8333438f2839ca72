"""Go as a `Game`. Action `row * size + column` is a point, with row 0 at the bottom, and the last action passes."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from pydantic import Field

from surefoot.config.fields import Count, NonNegative, Positive, Settings, Share
from surefoot.envs.game import STAY, Game, Outcome, Positions, Recordings
from surefoot.tasks.go import rules
from surefoot.tasks.go.drawing import draw
from surefoot.tasks.go.inputs import katago, leela
from surefoot.tasks.go.match import play_match
from surefoot.tasks.go.playouts import likely_ownership
from surefoot.tasks.go.records.collection import read_collection
from surefoot.tasks.go.rules import MAX_KOMI, MAX_SIZE, MIN_SIZE

PLAYOUTS_FOR_A_TARGET = 16


class GoOptions(Settings):
    size: Count = Field(9, ge=MIN_SIZE, le=MAX_SIZE, description="Lines each way.")
    komi: float = Field(7.5, ge=-MAX_KOMI, le=MAX_KOMI, multiple_of=0.5, description="Points that White is given.")
    komi_spread: NonNegative = Field(2.0, le=100, description="Standard deviation of the komi in self-play.")
    score_weight: Share = Field(0.5, description="The share of a result that is the margin, not who won.")
    engine_seconds: Positive = Field(120.0, le=86_400, description="How long a GTP opponent may take over one reply.")


class Go(Game):
    Options = GoOptions
    actions_are_points = True

    def __init__(self, options: GoOptions, family: str | None = None) -> None:
        """With the planes of that `family` of published networks, or else with surefoot's own."""
        self.options, self.size, self.family = options, options.size, family
        self.board = rules.new_board(options.size, options.score_weight)
        self.pass_action = self.size**2
        self.actions, self.max_moves = self.pass_action + 1, self.board.max_moves
        self.render_fps = max(1.6, self.size**2 / 16)
        self._planes, self._advance = rules.PLANES, functools.partial(rules.advance, self.board)
        if family == "katago":
            self._planes = katago.PLANES
            self._advance = functools.partial(katago.advance, self.board, katago.new_room(self.board))
        elif family == "leela":
            self._planes, self._advance = leela.PLANES, functools.partial(leela.advance, self.board)
        self._state_size = len(self.start())

    def observed_by(self, family: str) -> "Go":
        """The value of a published network is who wins, and Leela Zero's does not see the komi."""
        changes = {"score_weight": 0.0} | ({"komi_spread": 0.0} if family == "leela" else {})
        return Go(self.options.model_copy(update=changes), family)

    def advance(self, positions: Positions, actions: np.ndarray) -> None:
        if positions.states.shape[1] < self._state_size:  # The kernels check no index.
            raise ValueError(f"A state of this game has {self._state_size} numbers. Begin with its own start().")
        self._advance(positions._replace(planes=positions.planes.reshape(len(actions), self._planes, -1)), actions)

    def start(self) -> np.ndarray:
        return rules.new_state(self.board, self.options.komi, self.family is not None)

    def varied_start(self, random: np.random.Generator) -> np.ndarray:
        komi = self.options.komi + round(random.normal(0, self.options.komi_spread))
        return rules.new_state(self.board, komi, self.family is not None)

    def player(self, state: np.ndarray) -> int:
        return int(state[rules.TURN])

    def legal(self, state: np.ndarray) -> np.ndarray:
        return rules.look(self.board, state).legal[0]

    def play(self, state: np.ndarray, action: int) -> None:
        if not (0 <= action < self.actions and self.legal(state)[action]):
            raise ValueError(f"Action {action} is not legal in this position.")
        rules.look(self.board, state, action)

    def result(self, state: np.ndarray) -> float | None:
        position = rules.look(self.board, state)
        return float(position.result[0]) if position.ended[0] else None

    def observe(self, state: np.ndarray) -> np.ndarray:
        position = rules.blank_position(self.board, state, self._planes)
        self.advance(position, np.array([STAY]))
        return position.planes.reshape(self._planes, self.size, self.size)

    def ownership(self, state: np.ndarray) -> np.ndarray:
        return rules.ownership(self.board, state)

    def margin(self, state: np.ndarray) -> float:
        return rules.black_lead(self.board, state)

    def symmetries(self, board: np.ndarray, policy: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        def turned(square: np.ndarray) -> list[np.ndarray]:
            return [np.rot90(side, turns) for side in (square, square.T) for turns in range(4)]

        points = turned(policy[:-1].reshape(board.shape))
        return [(each, np.append(moves, policy[-1])) for each, moves in zip(turned(board), points, strict=True)]

    def openers(self, state: np.ndarray) -> np.ndarray:
        """No pass and nothing on the edge, which would decide too many games before the players had moved."""
        inside = np.pad(np.ones((self.size - 2, self.size - 2), bool), 1)
        return self.legal(state) & np.append(inside, False)

    def forecast(self, states: np.ndarray, ownership: np.ndarray) -> np.ndarray:
        return ownership.sum(1) - states[:, rules.HALF_KOMI] / 2

    def win_chance(self, value: float, margin: float) -> float:
        """What is left of the result when the margin's share is taken out."""
        weight = self.options.score_weight
        won = value if weight == 1 else (value - weight * np.tanh(2 * margin / self.size**2)) / (1 - weight)
        return float(np.clip((1 + won) / 2, 0, 1))

    def ending_moves(self, states: np.ndarray) -> np.ndarray:
        return np.where(states[:, rules.PASSES] > 0, self.pass_action, STAY)

    def recordings(self, path: Path) -> Recordings:
        return read_collection(path, self.board, self._state_size)

    def likely_ownership(self, state: np.ndarray) -> np.ndarray:
        return likely_ownership(self.board, state, PLAYOUTS_FOR_A_TARGET)

    def render(self, state: np.ndarray) -> np.ndarray:
        return draw(self.board, state)

    def play_engine(
        self, command: str, choose: Callable[[np.ndarray], int], games: list[tuple[list[int], int]], folder: Path
    ) -> Iterator[Outcome]:
        return play_match(
            self.board, self.options.komi, command, choose, games, folder, seconds=self.options.engine_seconds
        )
