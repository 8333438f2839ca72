"""A picture of the cart on its track."""

import math

import numpy as np

from surefoot.envs.canvas import BRIGHT, CORAL, DIM, FLOOR, GOLD, LINE, TEAL, Canvas
from surefoot.tasks.cartpole import rules

WIDTH = 560
HALF_CART, CART_HEIGHT, WHEEL = 0.28, 0.22, 0.06


class Drawing:
    def __init__(self, s: rules.Arrays) -> None:
        self._s, end = s, rules.MAX_POSITION + HALF_CART
        low, high = (-end - 0.15, -0.25), (end + 0.15, 1.6)
        self._track = Canvas(low, high, WIDTH)
        self._track.box(low, high, FLOOR)
        self._track.line([(-end, 0.15), (-end, 0), (end, 0), (end, 0.15)], LINE, 2)
        for metre in range(-2, 3):
            self._track.line([(metre, 0), (metre, -0.06)], LINE, 2)

    def __call__(self) -> np.ndarray:
        s, canvas = self._s, self._track.copy()
        x, angle, top = s.cart[0, rules.POSITION], s.cart[0, rules.ANGLE], WHEEL + CART_HEIGHT
        tip = np.array([x, top]) + 2 * rules.HALF_POLE * np.array([math.sin(angle), math.cos(angle)])
        canvas.box((x - HALF_CART, WHEEL), (x + HALF_CART, top), TEAL)
        for side in (-0.6, 0.6):
            canvas.disc((x + side * HALF_CART, WHEEL), WHEEL * canvas.scale, BRIGHT)
        canvas.line([(x, top), tip], GOLD, 6)
        canvas.disc(tip, 3, GOLD)
        canvas.disc((x, top), 5, BRIGHT)
        step = [(f"step {s.time[0]}", DIM)]
        if s.time[0] and s.env_terminated[0]:
            return canvas.finish(step, "the pole fell" if abs(angle) > rules.MAX_ANGLE else "off the track", CORAL)
        return canvas.finish(step, "balanced to the end" if s.time[0] and s.env_truncated[0] else "", TEAL)
