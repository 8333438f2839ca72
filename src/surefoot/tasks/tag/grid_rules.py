"""The rules of Tag on a grid. The one runner is the last agent."""

from typing import NamedTuple

from surefoot.envs.batch import Array
from surefoot.envs.kernels.streams import below
from surefoot.tasks.tag.continuous_rules import RUNNERS, TAGGERS

STAY, RIGHT, LEFT, UP, DOWN = range(5)
PARTIAL_FEATURES = 6


class Arrays(NamedTuple):
    x: Array  # [N, A]
    y: Array  # [N, A]
    time: Array  # [N]
    streams: Array
    action: Array
    observation: Array
    reward: Array
    terminated: Array
    env_terminated: Array
    tagged: Array
    winner: Array


class Constants(NamedTuple):
    num_taggers: int
    grid_length: int
    episode_length: int
    wall_hit_penalty: float
    tag_reward_for_tagger: float
    tag_penalty_for_runner: float
    step_cost_for_tagger: float
    random_start: bool


def place(s: Arrays, o: Constants, e: int) -> None:
    s.time[e] = 0
    for a in range(o.num_taggers + 1):
        if o.random_start:
            s.x[e, a] = below(s.streams, e, o.grid_length + 1)
            s.y[e, a] = below(s.streams, e, o.grid_length + 1)
        else:
            s.x[e, a] = s.y[e, a] = o.grid_length // 2 if a < o.num_taggers else 0


def target_x(x: int, action: int) -> int:
    return x + (1 if action == RIGHT else -1 if action == LEFT else 0)


def target_y(y: int, action: int) -> int:
    return y + (1 if action == UP else -1 if action == DOWN else 0)


def on_grid(o: Constants, x: int, y: int) -> bool:
    return min(x, y) >= 0 and max(x, y) <= o.grid_length


def move(s: Arrays, o: Constants, e: int, a: int) -> None:
    x, y = target_x(s.x[e, a], s.action[e, a, 0]), target_y(s.y[e, a], s.action[e, a, 0])
    if on_grid(o, x, y):
        s.x[e, a], s.y[e, a], s.reward[e, a] = x, y, 0.0
    else:
        s.reward[e, a] = -o.wall_hit_penalty


def squared_distance(s: Arrays, e: int, a: int, x: int, y: int) -> int:
    return (s.x[e, a] - x) ** 2 + (s.y[e, a] - y) ** 2


def nearest_tagger(s: Arrays, o: Constants, e: int, x: int, y: int) -> int:
    found = 0
    for a in range(1, o.num_taggers):
        if squared_distance(s, e, a, x, y) < squared_distance(s, e, found, x, y):
            found = a
    return found


def danger_distance(s: Arrays, o: Constants, e: int, x: int, y: int) -> int:
    return squared_distance(s, e, nearest_tagger(s, o, e, x, y), x, y)


def tag(s: Arrays, o: Constants, e: int) -> None:
    """The clock is observed, so running out of time is a true end."""
    runner = o.num_taggers
    s.time[e] += 1
    tagged = danger_distance(s, o, e, s.x[e, runner], s.y[e, runner]) == 0
    s.env_terminated[e] = tagged or s.time[e] >= o.episode_length
    for a in range(runner):
        s.reward[e, a] += o.tag_reward_for_tagger if tagged else -o.step_cost_for_tagger
    s.reward[e, runner] += -o.tag_penalty_for_runner if tagged else o.step_cost_for_tagger
    for a in range(runner + 1):
        s.terminated[e, a] = s.env_terminated[e]
    s.tagged[e] = 1.0 if tagged else 0.0
    s.winner[e] = TAGGERS if tagged else RUNNERS


def observe_all(s: Arrays, o: Constants, e: int, a: int) -> None:
    agents = o.num_taggers + 1
    for b in range(agents):
        s.observation[e, a, b] = s.x[e, b] / o.grid_length
        s.observation[e, a, agents + b] = s.y[e, b] / o.grid_length
        s.observation[e, a, 2 * agents + b] = 1.0 if b == o.num_taggers else 0.0
        s.observation[e, a, 3 * agents + b] = 1.0 if b == a else 0.0
    s.observation[e, a, 4 * agents] = s.time[e] / o.episode_length


def observe_target(s: Arrays, o: Constants, e: int, a: int) -> None:
    runner = o.num_taggers
    target = runner if a != runner else nearest_tagger(s, o, e, s.x[e, a], s.y[e, a])
    s.observation[e, a, 0] = s.x[e, a] / o.grid_length
    s.observation[e, a, 1] = s.y[e, a] / o.grid_length
    s.observation[e, a, 2] = s.x[e, target] / o.grid_length
    s.observation[e, a, 3] = s.y[e, target] / o.grid_length
    s.observation[e, a, 4] = 1.0 if a == runner else 0.0
    s.observation[e, a, 5] = s.time[e] / o.episode_length


def chase_or_flee(s: Arrays, o: Constants, e: int, a: int) -> None:
    """The scripted players: the move that ends nearest to the runner, or farthest from the nearest tagger."""
    runner = o.num_taggers
    best, best_score = STAY, 0
    for action in range(STAY, DOWN + 1):
        x, y = target_x(s.x[e, a], action), target_y(s.y[e, a], action)
        score = danger_distance(s, o, e, x, y) if a == runner else -squared_distance(s, e, runner, x, y)
        if action == STAY or (on_grid(o, x, y) and score > best_score):
            best, best_score = action, score
    s.action[e, a, 0] = best
