"""Pictures of both kinds of Tag: everyone with a fading trail, and a cross where a runner was tagged."""

import numpy as np

from surefoot.envs.canvas import CORAL, DIM, FLOOR, GOLD, LINE, TEAL, Canvas, Motion
from surefoot.tasks.tag import continuous_rules, grid_rules

WIDTH = 440
FRAMES_PER_SECOND = 25
CROWD = 100
"""With more agents than this there is one frame for each step, since each takes long to draw."""
RIPPLE_FRAMES = 10
MAX_GRID_LINES = 25


class _Chase:
    def __init__(self, side: float, taggers: int, agents: int, steps_per_second: float, trail_steps: int) -> None:
        self._taggers, self._radius = taggers, float(np.clip(28 / agents**0.5, 1.5, 6))
        low, high = np.full(2, -0.025 * side), np.full(2, 1.025 * side)
        self.arena = Canvas(low, high, WIDTH)
        self.arena.box(low, high, FLOOR)
        self._motion = Motion(1 if agents > CROWD else int(FRAMES_PER_SECOND / steps_per_second), trail_steps)
        self._frames_out = np.zeros(agents, int)

    def frames(self, x: np.ndarray, y: np.ndarray, out: np.ndarray, time: int, score: str) -> list[np.ndarray]:
        """The last step, for agents that are now at `x`, `y` [A]. Those that are `out` [A] have been tagged."""
        frames = []
        for share, trails in self._motion.to(np.column_stack([x, y]), new_episode=time == 0):
            self._frames_out = np.where(out, self._frames_out + ((self._frames_out > 0) | (share == 1)), 0)
            legend = [("taggers", CORAL), ("runners", TEAL), (f"step {time}", DIM)]
            frames.append(self._draw(trails).finish(legend, score))
        return frames

    def _draw(self, trails: np.ndarray) -> Canvas:
        canvas, arm = self.arena.copy(), 0.6 * self._radius / self.arena.scale
        colours = {a: CORAL if a < self._taggers else TEAL for a in np.flatnonzero(self._frames_out == 0)[::-1]}
        for runner in np.flatnonzero(self._frames_out):
            for slope in (1, -1):
                canvas.line(trails[runner, -1] + arm * np.array([[-1, -slope], [1, slope]]), DIM, 1.5, 0.6)
        for agent, colour in colours.items():
            canvas.trail(trails[agent], colour, self._radius / (2 if colour == CORAL else 3.5))
        for agent, colour in colours.items():
            canvas.disc(trails[agent, -1], self._radius * (1.2 if colour == CORAL else 0.85), colour)
        for runner in np.flatnonzero((self._frames_out > 0) & (self._frames_out < RIPPLE_FRAMES)):
            age = self._frames_out[runner] / RIPPLE_FRAMES
            canvas.ring(trails[runner, -1], self._radius * (1.6 + 2.5 * age), GOLD, 2, 1 - age)
        return canvas


class Drawing:
    def __init__(self, s: continuous_rules.Arrays, o: continuous_rules.Constants, steps_per_second: float) -> None:
        self._s, self._runners = s, s.x.shape[1] - o.num_taggers
        self._exits = o.runner_exits_game_after_tagged
        self._chase = _Chase(o.grid_length, o.num_taggers, s.x.shape[1], steps_per_second, trail_steps=4)

    def __call__(self) -> list[np.ndarray]:
        s = self._s
        score = f"{s.tagged[0]} of {self._runners} tagged" if self._exits else f"{s.tagged[0]} tags"
        return self._chase.frames(s.x[0], s.y[0], ~s.alive[0], s.time[0], score)


class GridDrawing:
    def __init__(self, s: grid_rules.Arrays, o: grid_rules.Constants, steps_per_second: float) -> None:
        self._s, side = s, o.grid_length
        self._chase = _Chase(side, o.num_taggers, s.x.shape[1], steps_per_second, int(np.clip(side / 3, 4, 100)))
        for at in range(0, side + 1, 1 if side <= MAX_GRID_LINES else side // 10):
            self._chase.arena.line([(at, 0), (at, side)], LINE, opacity=0.5)
            self._chase.arena.line([(0, at), (side, at)], LINE, opacity=0.5)

    def __call__(self) -> list[np.ndarray]:
        s, out = self._s, np.zeros(self._s.x.shape[1], bool)
        over = s.time[0] and s.env_terminated[0]
        out[-1] = over and s.tagged[0]
        return self._chase.frames(s.x[0], s.y[0], out, s.time[0], "tagged" if out[-1] else "got away" if over else "")
