"""The rules of continuous Tag. Agents are numbered taggers first; `a` is the agent at hand and `b` another."""

import math
from typing import NamedTuple

from surefoot.envs.batch import DRAW, Array
from surefoot.envs.kernels.streams import below, uniform

TAGGERS, RUNNERS = range(2)
ACCELERATE, TURN = range(2)
FULL_TURN = 2 * math.pi
FEATURES = 7
"""Numbers that describe one other agent, in either frame."""
OWN_FEATURES = 7
ID_BITS = 16
ID_MASK = (1 << ID_BITS) - 1
DISTANCE_STEPS = 2.0**36
"""With an id below them, these fill a float64 exactly."""
NO_KEY = 1 << 53
NOBODY = -1
CROWD = 48
"""Among the first so many agents, whether one is near is too hard to predict for a branch to pay."""
Five = tuple[float, float, float, float, float]


class Arrays(NamedTuple):
    x: Array  # [N, A], like all that follow
    y: Array
    speed: Array
    acceleration: Array
    heading: Array
    cos: Array
    sin: Array
    alive: Array
    nearest: Array  # [N, A, K] scratch: who is observed
    time: Array  # [N]
    start: Array  # [3, A] fixed x, y and heading; NaN where they are drawn
    accelerations: Array  # [levels + 1]
    turns: Array  # [levels + 1]
    streams: Array
    action: Array
    observation: Array
    reward: Array
    terminated: Array
    truncated: Array
    env_terminated: Array
    env_truncated: Array
    tagged: Array  # [N] tags so far in this episode
    tagged_metric: Array
    winner: Array


class Constants(NamedTuple):
    num_taggers: int
    grid_length: float
    episode_length: int
    max_speed: float
    skill_level_tagger: float
    skill_level_runner: float
    edge_hit_penalty: float
    use_full_observation: bool
    tagging_distance: float
    tag_reward_for_tagger: float
    tag_penalty_for_runner: float
    step_penalty_for_tagger: float
    step_reward_for_runner: float
    end_of_game_reward_for_runner: float
    runner_exits_game_after_tagged: bool


def squared_distance(s: Arrays, e: int, a: int, b: int) -> float:
    dx, dy = s.x[e, b] - s.x[e, a], s.y[e, b] - s.y[e, a]
    return dx * dx + dy * dy


def closest(s: Arrays, e: int, a: int, first: int, last: int) -> int:
    """The nearest live agent among first..last-1, the lower id on a tie; -1 if there is none."""
    found, least = -1, math.inf
    for b in range(first, last):
        distance = squared_distance(s, e, a, b)
        if s.alive[e, b] & (distance < least):
            found, least = b, distance
    return found


def top_speed(o: Constants, a: int) -> float:
    return o.max_speed * (o.skill_level_tagger if a < o.num_taggers else o.skill_level_runner)


def face(s: Arrays, e: int, a: int, heading: float) -> None:
    s.heading[e, a] = heading
    s.cos[e, a], s.sin[e, a] = math.cos(s.heading[e, a]), math.sin(s.heading[e, a])


def fixed_or(fixed: float, drawn: float) -> float:
    return drawn if math.isnan(fixed) else fixed


def place(s: Arrays, o: Constants, e: int) -> None:
    s.time[e] = s.tagged[e] = 0
    for a in range(s.x.shape[1]):
        s.x[e, a] = fixed_or(s.start[0, a], uniform(s.streams, e, 0.0, o.grid_length))
        s.y[e, a] = fixed_or(s.start[1, a], uniform(s.streams, e, 0.0, o.grid_length))
        face(s, e, a, fixed_or(s.start[2, a], below(s.streams, e, 4) * FULL_TURN / 4))
        s.speed[e, a] = s.acceleration[e, a] = 0.0
        s.alive[e, a] = True


def tick(s: Arrays, o: Constants, e: int) -> None:
    s.time[e] += 1


def move(s: Arrays, o: Constants, e: int, a: int) -> None:
    s.terminated[e, a] = s.truncated[e, a] = False
    if not s.alive[e, a]:
        s.reward[e, a] = s.heading[e, a] = s.speed[e, a] = s.acceleration[e, a] = 0.0
        return
    heading = s.heading[e, a] + s.turns[s.action[e, a, TURN]]
    face(s, e, a, heading - FULL_TURN * math.floor(heading / FULL_TURN))
    acceleration = s.acceleration[e, a] + s.accelerations[s.action[e, a, ACCELERATE]]
    speed = min(max(s.speed[e, a] + acceleration, 0.0), top_speed(o, a))
    s.speed[e, a] = speed
    s.acceleration[e, a] = acceleration if 0 < speed < top_speed(o, a) else 0.0

    x, y = s.x[e, a] + speed * s.cos[e, a], s.y[e, a] + speed * s.sin[e, a]
    s.x[e, a], s.y[e, a] = min(max(x, 0.0), o.grid_length), min(max(y, 0.0), o.grid_length)
    hit_edge = min(x, y) < 0 or max(x, y) > o.grid_length
    step_reward = o.step_penalty_for_tagger if a < o.num_taggers else o.step_reward_for_runner
    s.reward[e, a] = step_reward + (o.edge_hit_penalty if hit_edge else 0.0)


def admit(five: Five, key: float) -> Five:
    """The least five, in order, of `five` and `key`."""
    a, b, c, d, e = five
    return min(a, key), min(b, max(a, key)), min(c, max(b, key)), min(d, max(c, key)), min(e, max(d, key))


def ten_nearest(s: Arrays, o: Constants, e: int, a: int, beyond: int) -> tuple[Five, Five]:
    """The least keys above `beyond`. A key holds a live agent's distance above its id, and so sorts by both."""
    scale = DISTANCE_STEPS / (2 * o.grid_length * o.grid_length)
    near = far = (float(NO_KEY), float(NO_KEY), float(NO_KEY), float(NO_KEY), float(NO_KEY))
    for b in range(s.x.shape[1]):
        whole = (int(squared_distance(s, e, a, b) * scale) << ID_BITS) | b
        key = float(whole if (b != a) & s.alive[e, b] & (whole > beyond) else NO_KEY)
        if b < CROWD or key < far[4]:
            near, far = admit(near, key), admit(far, max(near[4], key))
    return near, far


def note(s: Arrays, e: int, a: int, first: int, keys: Five) -> None:
    for k in range(5):
        if first + k < s.nearest.shape[2]:
            s.nearest[e, a, first + k] = int(keys[k]) & ID_MASK if keys[k] < NO_KEY else NOBODY


def choose_observed(s: Arrays, o: Constants, e: int, a: int) -> None:
    """Fill `nearest` with all the others in order of id, or with the K nearest live ones and then NOBODY."""
    slots, beyond = s.nearest.shape[2], -1
    if o.use_full_observation or not s.alive[e, a]:
        for k in range(slots):
            s.nearest[e, a, k] = k + (k >= a) if o.use_full_observation else NOBODY
        return
    for first in range(0, slots, 10):  # Ten keys fit in registers.
        near, far = ten_nearest(s, o, e, a, beyond)
        note(s, e, a, first, near)
        note(s, e, a, first + 5, far)
        beyond = int(far[4])


def blank(s: Arrays, e: int, a: int) -> None:
    for i in range(s.observation.shape[2]):
        s.observation[e, a, i] = 0.0


def observe_in_arena_frame(s: Arrays, o: Constants, e: int, a: int) -> None:
    """WarpDrive's observation: each feature for all the observed, as other minus self, then the time."""
    blank(s, e, a)
    slots, seen = s.nearest.shape[2], 1.0 if s.alive[e, a] else 0.0
    per_length, per_speed = seen / (o.grid_length * math.sqrt(2.0)), seen / o.max_speed
    x, y, speed, acceleration, heading = s.x[e, a], s.y[e, a], s.speed[e, a], s.acceleration[e, a], s.heading[e, a]
    for k in range(slots):
        b = s.nearest[e, a, k]
        if b <= NOBODY:
            break
        s.observation[e, a, k] = (s.x[e, b] - x) * per_length
        s.observation[e, a, slots + k] = (s.y[e, b] - y) * per_length
        s.observation[e, a, 2 * slots + k] = (s.speed[e, b] - speed) * per_speed
        s.observation[e, a, 3 * slots + k] = (s.acceleration[e, b] - acceleration) * per_speed
        s.observation[e, a, 4 * slots + k] = (s.heading[e, b] - heading) * (seen / FULL_TURN)
        s.observation[e, a, 5 * slots + k] = 1.0 if b < o.num_taggers else 0.0
        s.observation[e, a, 6 * slots + k] = 1.0 if s.alive[e, b] else 0.0
    s.observation[e, a, FEATURES * slots] = seen * s.time[e] / o.episode_length


def ahead(s: Arrays, e: int, a: int, dx: float, dy: float) -> float:
    return dx * s.cos[e, a] + dy * s.sin[e, a]


def leftward(s: Arrays, e: int, a: int, dx: float, dy: float) -> float:
    return dy * s.cos[e, a] - dx * s.sin[e, a]


def describe_other(s: Arrays, o: Constants, e: int, a: int, b: int, column: int) -> None:
    """Direction, distance and velocity of `b` as `a` sees them, then its type and a 1 for being there."""
    dx, dy = s.x[e, b] - s.x[e, a], s.y[e, b] - s.y[e, a]
    distance = math.sqrt(dx * dx + dy * dy)
    # Two agents clipped into the same corner are at distance 0, and their direction would be 0/0.
    per_distance = 1 / max(distance, 1e-6)
    speed = s.speed[e, b] * (1 / o.max_speed)
    features = (
        ahead(s, e, a, dx, dy) * per_distance,
        leftward(s, e, a, dx, dy) * per_distance,
        distance * (1 / o.grid_length),
        speed * ahead(s, e, a, s.cos[e, b], s.sin[e, b]),
        speed * leftward(s, e, a, s.cos[e, b], s.sin[e, b]),
        1.0 if b < o.num_taggers else 0.0,
        1.0,
    )
    for i in range(FEATURES):
        s.observation[e, a, max(column, 0) + i] = features[i]  # The max spares seven tests for a negative index.


def closest_opponent(s: Arrays, o: Constants, e: int, a: int) -> int:
    if a < o.num_taggers:
        return closest(s, e, a, o.num_taggers, s.x.shape[1])
    return closest(s, e, a, 0, o.num_taggers)


def observe_in_own_frame(s: Arrays, o: Constants, e: int, a: int) -> None:
    """The agent itself, its nearest opponent, then the observed, all relative to where it is heading."""
    blank(s, e, a)
    if not s.alive[e, a]:
        return
    x, y = 2 * s.x[e, a] / o.grid_length - 1, 2 * s.y[e, a] / o.grid_length - 1
    s.observation[e, a, 0] = s.speed[e, a] / o.max_speed
    s.observation[e, a, 1] = s.acceleration[e, a] / o.max_speed
    s.observation[e, a, 2] = ahead(s, e, a, -x, -y)  # The centre of the arena.
    s.observation[e, a, 3] = leftward(s, e, a, -x, -y)
    s.observation[e, a, 4] = 1 - abs(x)  # The nearest wall on each axis.
    s.observation[e, a, 5] = 1 - abs(y)
    s.observation[e, a, 6] = s.time[e] / o.episode_length
    opponent = closest_opponent(s, o, e, a)
    if opponent >= 0:
        describe_other(s, o, e, a, opponent, OWN_FEATURES)
    for k in range(s.nearest.shape[2]):
        b = s.nearest[e, a, k]
        if b > NOBODY and s.alive[e, b]:
            describe_other(s, o, e, a, b, OWN_FEATURES + FEATURES * (1 + k))


def tag(s: Arrays, o: Constants, e: int) -> None:
    reach = o.tagging_distance * o.grid_length
    for runner in range(o.num_taggers, s.x.shape[1]):
        if not s.alive[e, runner]:
            continue
        tagger = closest(s, e, runner, 0, o.num_taggers)
        if squared_distance(s, e, runner, tagger) < reach * reach:
            s.reward[e, runner] += o.tag_penalty_for_runner
            s.reward[e, tagger] += o.tag_reward_for_tagger
            s.tagged[e] += 1
            if o.runner_exits_game_after_tagged:
                s.alive[e, runner] = False
                s.terminated[e, runner] = True


def judge(s: Arrays, o: Constants, e: int) -> None:
    """The clock is observed and the end reward is paid by it, so running out of time is a true end."""
    runners = s.x.shape[1] - o.num_taggers
    over = s.time[e] >= o.episode_length or (o.runner_exits_game_after_tagged and s.tagged[e] == runners)
    s.env_terminated[e], s.env_truncated[e] = over, False
    if not over:
        return
    for a in range(s.x.shape[1]):
        if s.alive[e, a]:
            s.terminated[e, a] = True
            s.reward[e, a] += o.end_of_game_reward_for_runner if a >= o.num_taggers else 0.0
    s.tagged_metric[e] = s.tagged[e]
    s.winner[e] = DRAW if 2 * s.tagged[e] == runners else TAGGERS if 2 * s.tagged[e] > runners else RUNNERS


def nearest_level(levels: Array, wanted: float) -> int:
    best = 0
    for i in range(levels.shape[0]):
        if abs(levels[i] - wanted) < abs(levels[best] - wanted):
            best = i
    return best


def chase_or_flee(s: Arrays, o: Constants, e: int, a: int) -> None:
    """The scripted players. A tagger aims where its nearest runner will be; a runner flees and keeps off the walls."""
    b = max(closest_opponent(s, o, e, a), 0)
    dx, dy = s.x[e, b] - s.x[e, a], s.y[e, b] - s.y[e, a]
    if a < o.num_taggers:
        dx = min(max(s.x[e, b] + s.speed[e, b] * s.cos[e, b], 0.0), o.grid_length) - s.x[e, a]
        dy = min(max(s.y[e, b] + s.speed[e, b] * s.sin[e, b], 0.0), o.grid_length) - s.y[e, a]
        speed = min(math.hypot(dx, dy), top_speed(o, a))
    else:
        away = 1 / max(math.hypot(dx, dy), 1e-6)
        dx = 1 - 2 * s.x[e, a] / o.grid_length - dx * away
        dy = 1 - 2 * s.y[e, a] / o.grid_length - dy * away
        speed = top_speed(o, a)
    s.action[e, a, TURN] = nearest_level(s.turns, math.atan2(leftward(s, e, a, dx, dy), ahead(s, e, a, dx, dy)))
    s.action[e, a, ACCELERATE] = nearest_level(s.accelerations, speed - s.speed[e, a] - s.acceleration[e, a])
