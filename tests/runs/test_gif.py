import io

import numpy as np
import pytest
from PIL import Image, ImageSequence

from surefoot.runs.gif import Gif


def decoded(gif):
    frames = ImageSequence.Iterator(Image.open(io.BytesIO(gif.to_bytes())))
    return [(np.asarray(frame.convert("RGB")), frame.info["duration"]) for frame in frames]


def test_pillow_reads_back_each_frame_though_only_changes_are_stored():
    random, picture, shown, gif = np.random.default_rng(0), np.zeros((250, 300, 3), np.uint8), [], Gif()
    for _ in range(300):  # More colours in all than one palette holds.
        row, column = random.integers(240, size=2)
        picture[row : row + 10, column : column + 10] = random.integers(256, size=3)
        shown.append(picture.copy())
        gif.add(picture, 1 / 30)
    gif.hold(1)
    frames, durations = zip(*decoded(gif), strict=True)
    assert np.abs(np.array(frames, np.int16) - [*shown, shown[-1]]).max() <= 1
    assert sum(durations) == 11_000
    assert set(durations[:-1]) == {30, 40}


@pytest.mark.parametrize(("first", "stored"), [((4, 8), (240, 480)), ((1000, 2000), (400, 800))])
def test_all_frames_take_a_size_that_can_be_looked_at(first, stored):
    gif = Gif()
    gif.add(np.zeros((*first, 3), np.uint8), 0.1)
    gif.add(np.full((33, 77, 3), 200, np.uint8), 0.1)
    assert [frame.shape[:2] for frame, _ in decoded(gif)] == [stored, stored]
    assert decoded(gif)[1][0].min() >= 199
