"""A picture of the pitch from above, with the score of the games so far."""

import numpy as np

from surefoot.envs.batch import DRAW
from surefoot.envs.canvas import BLUE, BRIGHT, DIM, PURPLE, Canvas, Motion
from surefoot.tasks.soccer import rules
from surefoot.tasks.soccer.pitch import BACK_NET, CORNER_X, HALF_LENGTH, HALF_MOUTH, HALF_WIDTH

WIDTH = 608
GRASS, CHALK = (26, 62, 52), (104, 148, 132)
TEAMS = {rules.BLUE: ("blue", BLUE), rules.PURPLE: ("purple", PURPLE)}
FRAMES_PER_STEP, TRAIL_STEPS = 4, 4


def _pitch() -> Canvas:
    canvas = Canvas((-BACK_NET, -HALF_WIDTH), (BACK_NET, HALF_WIDTH), WIDTH)
    quarter = np.array([(CORNER_X, HALF_WIDTH), (HALF_LENGTH, HALF_MOUTH), (BACK_NET, HALF_MOUTH)])
    half = np.concatenate([quarter, quarter[::-1] * (1, -1)])
    edge = np.concatenate([half, -half, half[:1]])
    canvas.polygon(edge, GRASS)
    for end, colour in ((-1, BLUE), (1, PURPLE)):
        canvas.box((end * HALF_LENGTH, -HALF_MOUTH), (end * BACK_NET, HALF_MOUTH), colour, 0.35)
    canvas.line(edge, CHALK, 2)
    canvas.line([(0, -HALF_WIDTH), (0, HALF_WIDTH)], CHALK)
    canvas.ring((0, 0), rules.BALL_SPREAD * canvas.scale, CHALK)
    return canvas


class Drawing:
    def __init__(self, s: rules.Arrays) -> None:
        self._s, self._pitch, self._motion = s, _pitch(), Motion(FRAMES_PER_STEP, TRAIL_STEPS)
        self._goals = dict.fromkeys(TEAMS, 0)

    def __call__(self) -> list[np.ndarray]:
        s, note, colour = self._s, f"{self._s.ticks[0] * rules.TICK:.1f} s", DIM
        if s.ticks[0] and (s.env_terminated[0] or s.env_truncated[0]):
            if (winner := int(s.winner[0])) == DRAW:
                note = "a draw"
            else:
                self._goals[winner] += 1
                note, colour = f"goal for {TEAMS[winner][0]}", TEAMS[winner][1]
        score = [(f"{name} {self._goals[team]}", ink) for team, (name, ink) in TEAMS.items()]
        bodies = np.column_stack([s.x[0], s.z[0], np.append(s.heading[0], 0)])
        moments = self._motion.to(bodies, new_episode=s.ticks[0] == 0)
        return [self._draw(trails).finish(score, note, colour) for _, trails in moments]

    def _draw(self, trails: np.ndarray) -> Canvas:
        """`trails` [BODIES, K, 3] hold x, z and the heading."""
        canvas = self._pitch.copy()
        colours = [TEAMS[player // rules.TEAM_SIZE][1] for player in range(rules.PLAYERS)]
        for trail, colour in zip(trails, [*colours, BRIGHT], strict=True):
            canvas.trail(trail[:, :2], colour, 2)
        for (*centre, heading), colour in zip(trails[: rules.PLAYERS, -1], colours, strict=True):
            corners = heading + np.array([-1.0, 0.0, 1.0])
            nose = np.column_stack([np.cos(corners), np.sin(corners)]) * [[1], [1.85], [1]] * rules.PLAYER_RADIUS
            canvas.polygon(nose + centre, colour)
            canvas.disc(centre, rules.PLAYER_RADIUS * canvas.scale, colour)
        canvas.disc(trails[rules.BALL, -1, :2], rules.BALL_RADIUS * canvas.scale, BRIGHT)
        return canvas
