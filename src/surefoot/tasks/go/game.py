"""Go as a `Game`. Action `row * size + column` is a point, with row 0 at the bottom, and the last action passes."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from pydantic import Field

from surefoot.config.fields import Count, NonNegative, Positive, Settings, Share
from surefoot.envs.game import Game, Outcome, Positions
from surefoot.tasks.go import rules
from surefoot.tasks.go.drawing import draw
from surefoot.tasks.go.match import play_match

MIN_SIZE, MAX_SIZE, MAX_KOMI = 5, 19, 400


class GoOptions(Settings):
    size: Count = Field(9, ge=MIN_SIZE, le=MAX_SIZE, description="Lines each way.")
    komi: float = Field(7.5, ge=-MAX_KOMI, le=MAX_KOMI, multiple_of=0.5, description="Points that White is given.")
    komi_spread: NonNegative = Field(2.0, le=100, description="Standard deviation of the komi in self-play.")
    score_weight: Share = Field(0.5, description="The share of a result that is the margin, not who won.")
    engine_seconds: Positive = Field(120.0, le=86_400, description="How long a GTP opponent may take over one reply.")


class Go(Game):
    Options = GoOptions
    actions_are_points = True

    def __init__(self, options: GoOptions) -> None:
        self.options, self.size = options, options.size
        self.board = rules.new_board(options.size, options.score_weight)
        self.pass_action = self.size**2
        self.actions, self.max_moves = self.pass_action + 1, self.board.max_moves
        self.render_fps = max(1.6, self.size**2 / 16)

    def advance(self, positions: Positions, actions: np.ndarray) -> None:
        flat = positions.planes.reshape(len(actions), rules.PLANES, -1)
        rules.advance(self.board, positions._replace(planes=flat), actions)

    def start(self) -> np.ndarray:
        return rules.new_state(self.board, self.options.komi)

    def varied_start(self, random: np.random.Generator) -> np.ndarray:
        return rules.new_state(self.board, self.options.komi + round(random.normal(0, self.options.komi_spread)))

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
        return rules.look(self.board, state).planes.reshape(rules.PLANES, self.size, self.size)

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

    def render(self, state: np.ndarray) -> np.ndarray:
        return draw(self.board, state)

    def play_engine(
        self, command: str, choose: Callable[[np.ndarray], int], games: list[tuple[list[int], int]], folder: Path
    ) -> Iterator[Outcome]:
        return play_match(
            self.board, self.options.komi, command, choose, games, folder, seconds=self.options.engine_seconds
        )
