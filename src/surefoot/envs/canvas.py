"""What envs are drawn with: smooth shapes in a task's own coordinates under a line of text, or text alone."""

import copy
import functools
import re
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]
Points = Any
"""[2] or [K, 2]: x to the right and y upwards, in the task's own lengths."""

BACKGROUND, FLOOR, LINE, DIM, BRIGHT = (17, 22, 30), (27, 35, 47), (58, 71, 90), (143, 156, 175), (236, 240, 245)
CORAL, TEAL, GOLD, BLUE, PURPLE = (255, 122, 99), (72, 209, 191), (250, 204, 92), (92, 164, 255), (199, 136, 255)
MARGIN, HEADER = 16, 24
OVERSAMPLING = 2
"""Pillow does not smooth edges, so everything is drawn larger and then reduced."""
TRAIL_SHADES = 6
LETTER, MAX_COLUMNS, MAX_ROWS = (16, 24), 160, 80

_font = functools.cache(ImageFont.load_default)


class Canvas:
    """Widths and sizes are in pixels of the finished picture; `scale` of them make one of the task's lengths."""

    def __init__(self, low: Points, high: Points, width: int) -> None:
        """Show the rectangle between two corners, `width` pixels across."""
        span = np.subtract(high, low)
        self.scale = float(width / span[0])
        self._top_left = np.array([low[0], high[1]])
        size = width + 2 * MARGIN, round(span[1] * self.scale) + 2 * MARGIN + HEADER
        self._image = Image.new("RGB", (size[0] * OVERSAMPLING, size[1] * OVERSAMPLING), BACKGROUND)
        self._pen = ImageDraw.Draw(self._image, "RGBA")

    def copy(self) -> "Canvas":
        twin = copy.copy(self)
        twin._image = self._image.copy()
        twin._pen = ImageDraw.Draw(twin._image, "RGBA")
        return twin

    def _pixels(self, points: Points) -> list[float]:
        inside = (np.asarray(points) - self._top_left) * (self.scale, -self.scale)
        return (np.add(inside, (MARGIN, MARGIN + HEADER)) * OVERSAMPLING).ravel().tolist()

    def polygon(self, points: Points, colour: Colour, opacity: float = 1) -> None:
        self._pen.polygon(self._pixels(points), _ink(colour, opacity))

    def box(self, low: Points, high: Points, colour: Colour, opacity: float = 1) -> None:
        self.polygon([low, (high[0], low[1]), high, (low[0], high[1])], colour, opacity)

    def line(self, points: Points, colour: Colour, width: float = 1, opacity: float = 1) -> None:
        self._pen.line(self._pixels(points), _ink(colour, opacity), round(width * OVERSAMPLING))

    def disc(self, centre: Points, radius: float, colour: Colour, opacity: float = 1) -> None:
        self._pen.ellipse(self._around(centre, radius), _ink(colour, opacity))

    def ring(self, centre: Points, radius: float, colour: Colour, width: float = 1, opacity: float = 1) -> None:
        self._pen.ellipse(self._around(centre, radius), None, _ink(colour, opacity), round(width * OVERSAMPLING))

    def _around(self, centre: Points, radius: float) -> list[float]:
        (x, y), reach = self._pixels(centre), radius * OVERSAMPLING
        return [x - reach, y - reach, x + reach, y + reach]

    def trail(self, points: np.ndarray, colour: Colour, width: float) -> None:
        """A line through points [K, 2] that fades toward the first."""
        pixels, segments = self._pixels(points), len(points) - 1
        for shade in range(TRAIL_SHADES):
            first, last = (segments * (shade + end) // TRAIL_SHADES for end in (0, 1))
            ink = _ink(colour, 0.7 * (shade + 1) / TRAIL_SHADES)
            self._pen.line(pixels[2 * first : 2 * last + 2], ink, round(width * OVERSAMPLING))

    def stencil(self, cells: np.ndarray, low: Points, high: Points, colour: Colour) -> None:
        """Colour the true `cells` [rows, columns] of a grid between two corners. Row 0 is at the bottom."""
        left, bottom, right, top = map(round, self._pixels([low, high]))
        mask = Image.fromarray(cells[::-1]).convert("L").resize((right - left, bottom - top), Image.Resampling.BOX)
        self._image.paste(colour, (left, top), mask)

    def label(self, centre: Points, text: str, colour: Colour, size: int = 12) -> None:
        self._pen.text(tuple(self._pixels(centre)), text, colour, _font(size * OVERSAMPLING), "mm")  # type: ignore[arg-type]

    def finish(self, left: list[tuple[str, Colour]], right: str, colour: Colour = DIM) -> np.ndarray:
        """[H, W, 3] the picture, with coloured words at the left of its header and a note at the right."""
        picture = self._image.reduce(OVERSAMPLING)
        x, y = MARGIN, MARGIN - 4
        for text, ink in left:
            picture.paste(ink, (x, y), _lettering(text))
            x += _lettering(text).width + MARGIN
        picture.paste(colour, (picture.width - MARGIN - _lettering(right).width, y), _lettering(right))
        return np.asarray(picture)


def _ink(colour: Colour, opacity: float) -> tuple[int, ...]:
    return (*colour, round(255 * opacity))


@functools.lru_cache(16)
def _lettering(text: str) -> Image.Image:
    """A mask of a header's words, most of which stay the same from one frame to the next."""
    font = _font(15 * OVERSAMPLING)
    mask = Image.new("L", (int(font.getlength(text)) + OVERSAMPLING, HEADER * OVERSAMPLING))
    ImageDraw.Draw(mask).text((0, 0), text, 255, font)
    return mask.reduce(OVERSAMPLING)


def typeset(text: str) -> np.ndarray:
    """[H, W, 3] text as a terminal would lay it out. Whatever its colour codes mark is gold."""
    cells: list[list[tuple[str, bool]]] = [[]]
    marked = False
    for token in re.findall(r"\x1b\[[\d;]*[A-Za-z]|[^\r]", text.strip("\n").expandtabs()):
        if len(token) > 1:
            marked = token.endswith("m") and token[2:-1].strip("0") != ""
        elif token == "\n":
            cells.append([])
        else:
            cells[-1].append((token, marked))
    cells = [row[:MAX_COLUMNS] for row in cells[:MAX_ROWS]]
    (width, height), columns = LETTER, max(map(len, cells))
    picture = Image.new("RGB", (columns * width + 2 * MARGIN, len(cells) * height + 2 * MARGIN), BACKGROUND)
    for row, letters in enumerate(cells):
        for column, (letter, marked) in enumerate(letters):
            corner = MARGIN + column * width, MARGIN + row * height
            if marked:
                picture.paste(GOLD, (*corner, corner[0] + width, corner[1] + height))
            picture.paste(BACKGROUND if marked else BRIGHT, corner, _letter(letter))
    return np.asarray(picture)


@functools.lru_cache(256)
def _letter(letter: str) -> Image.Image:
    mask = Image.new("L", LETTER)
    ImageDraw.Draw(mask).text((LETTER[0] / 2, LETTER[1] / 2), letter, 255, _font(LETTER[0] + 2), "mm")
    return mask


class Motion:
    """Fills in frames between a task's steps, and remembers the last few for trails."""

    def __init__(self, frames_per_step: int, trail_steps: int) -> None:
        self._frames = frames_per_step
        self._past: deque[np.ndarray] = deque(maxlen=frames_per_step * trail_steps + 1)

    def to(self, bodies: np.ndarray, new_episode: bool) -> Iterator[tuple[float, np.ndarray]]:
        """For each frame on the way to `bodies` [A, D]: the share of the step, and the trails [A, K, D] up to then."""
        if new_episode or not self._past:
            self._past.clear()
            self._past.append(bodies)
        before = self._past[-1]
        for share in np.arange(1, self._frames + 1) / self._frames:
            self._past.append(before + share * (bodies - before))
            yield share, np.stack(self._past, 1)
