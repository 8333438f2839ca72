"""A fixed encoder for the depth image, which a small network learns from far sooner than from the pixels.

It knows only the image and the agent's own motion, which the goal sensor gives away. Each column is reduced to two
ranges: to the first thing that would stop the agent, and to what is at eye level. The camera cannot see the floor near
the agent's feet, so the obstacles are also marked in a small grid that moves with the agent, and read back all round.
"""

import math

from surefoot.tasks.pointnav.agent import DEPTH, HEADING, HEADINGS, LOG_SPAN, TURN, X, Y
from surefoot.tasks.pointnav3d.camera import middle
from surefoot.tasks.pointnav3d.rules import Arrays, Constants

MARK_SIZE, MARK_BITS = 0.1, 6
MARKS = 1 << MARK_BITS
"""The cells along a side of the grid, which wraps round."""
MARKED_WITHIN, READ_WITHIN = 3.0, 2.0
READ_STEP = 0.08
BEARINGS = HEADINGS
TURN_COS, TURN_SIN = math.cos(TURN), math.sin(TURN)
LEVEL = 0.6
"""The greatest rise over run between two pixels of a column at which they count as ground."""


def first_obstacle(s: Arrays, o: Constants, e: int, column: int) -> float:
    """The depth of the nearest thing in a column that is too high to step on and too low to pass under, or of a drop.

    It follows the ground from the bottom of the image upward, so steps and ramps are no obstacles.
    """
    nearest = o.max_depth
    ground = ground_depth = last_height = last_depth = 0.0
    for row in range(s.depth.shape[2] - 1, -1, -1):
        slope, depth = (middle(s) - row) * (1 / o.focal_length), s.depth[e, 0, row, column, 0] * o.max_depth
        height = o.camera_height + slope * depth
        if slope < 0 and (depth == 0 or height < ground - o.step_height):
            nearest = min(nearest, max((ground - o.camera_height) / slope, 0.0))
        elif 0 < depth < nearest:
            if height > ground + o.step_height:
                underfoot = ground if depth >= ground_depth else 0.0
                nearest = depth if height < underfoot + o.head_height else nearest
            elif abs(height - last_height) < LEVEL * (depth - last_depth):
                ground, ground_depth = height, depth
        last_depth, last_height = depth, height
    return nearest


def cell_of(x: float, y: float) -> tuple[int, int, int]:
    """The row and column of a point in the grid, and a mark from 1 to 64 that tells the lap of the grid it is on."""
    column, row = int(x * (1 / MARK_SIZE) + MARKS), int(y * (1 / MARK_SIZE) + MARKS)
    return row & MARKS - 1, column & MARKS - 1, 1 + (row >> MARK_BITS & 7) * 8 + (column >> MARK_BITS & 7)


def forget(s: Arrays, o: Constants, e: int) -> None:
    for row in range(MARKS):
        for column in range(MARKS):
            s.marks[e, row, column] = 0


def remembered(s: Arrays, e: int, cos: float, sin: float) -> float:
    """The distance to the first mark in a direction, as a share of READ_WITHIN."""
    steps = int(READ_WITHIN / READ_STEP)
    for step in range(1, steps):
        row, column, mark = cell_of(s.pose[e, X] + step * READ_STEP * cos, s.pose[e, Y] + step * READ_STEP * sin)
        if s.marks[e, row, column] == mark:
            return step / steps
    return 1.0


def sense_ranges(s: Arrays, o: Constants, e: int) -> None:
    columns, horizon = s.depth.shape[3], s.depth.shape[2] // 2
    cos, sin = math.cos(s.pose[e, HEADING]), math.sin(s.pose[e, HEADING])
    for column in range(columns):
        ahead, at_eye_level = first_obstacle(s, o, e, column), s.depth[e, 0, horizon, column, 0]
        s.observation[e, 0, DEPTH + column] = 1 + LOG_SPAN * ahead / o.max_depth
        s.observation[e, 0, DEPTH + columns + column] = 1 + LOG_SPAN * (at_eye_level if at_eye_level > 0 else 1.0)
        if ahead < min(MARKED_WITHIN, o.max_depth):
            right = ahead * (column - middle(s)) / o.focal_length
            row, place, mark = cell_of(
                s.pose[e, X] + ahead * cos + right * sin, s.pose[e, Y] + ahead * sin - right * cos
            )
            s.marks[e, row, place] = mark
    for bearing in range(BEARINGS):
        s.observation[e, 0, DEPTH + 2 * columns + bearing] = 1 + LOG_SPAN * remembered(s, e, cos, sin)
        cos, sin = cos * TURN_COS - sin * TURN_SIN, sin * TURN_COS + cos * TURN_SIN
    for i in range(DEPTH, DEPTH + 2 * columns + BEARINGS):  # Read back as float32, whose logarithm is quicker.
        s.observation[e, 0, i] = min(math.log(s.observation[e, 0, i]) * (1 / math.log(1 + LOG_SPAN)), 1.0)
