import math

import numpy as np
import pytest

from surefoot.envs.batch import DRAW, Setup
from surefoot.tasks.soccer import pitch, rules, senses
from surefoot.tasks.soccer.env import Soccer, SoccerOptions
from surefoot.tasks.soccer.rules import BALL, BLUE, PURPLE

BENCH = {0: (-12, -6), 1: (-10, -6), 2: (10, -6), 3: (12, -6), BALL: (0, 6)}


def soccer(num_envs=1, evaluation=False, **options):
    env = Soccer(SoccerOptions(**{"observation": "compact", **options}), Setup(num_envs, evaluation=evaluation))
    env.reset()
    return env


def scene(places, heading=0.0, **options):
    """One pitch with the given bodies in place, player 0 at `heading`, and the rest out of the way."""
    env = soccer(**options)
    for body, place in (BENCH | places).items():
        env.s.x[0, body], env.s.z[0, body] = place
    rules.face(env.s, 0, 0, heading)
    return env


def step(env, action=(0, 0, 0)):
    env.everyone.action[0, 0] = action
    env.step()


def play_out(env, players):
    """The winner of each env's first game."""
    rng, winners = np.random.default_rng(0), np.full(env.num_envs, -2)
    while (winners == -2).any():
        for group, player in zip(env.groups, players, strict=True):
            group.action[:] = rng.integers(0, 3, group.action.shape)
            if player == "scripted":
                env.play_scripted(group)
        env.step()
        winners = np.where((env.terminated | env.truncated) & (winners == -2), env.winner, winners)
    return winners


def test_kick_off_follows_the_reference():
    s = soccer(2000).s
    assert (s.x[:, :2].min(), s.x[:, :2].max()) == pytest.approx((-13.19, -3.19), abs=0.05)
    assert (s.x[:, 2:4].min(), s.x[:, 2:4].max()) == pytest.approx((3.19, 13.19), abs=0.05)
    assert (abs(s.z[:, :4]) == 1.2).all()
    assert (abs(s.x[:, BALL]).max(), abs(s.z[:, BALL]).max()) == pytest.approx((2.5, 2.5), abs=0.05)
    assert np.degrees(abs(s.heading - [0, 0, math.pi, math.pi])).max() == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize(
    ("action", "push", "degrees"),
    [
        ((1, 0, 0), (2, 0), 0),
        ((2, 0, 0), (-2, 0), 0),
        ((0, 1, 0), (0, -0.6), 0),
        ((1, 2, 0), (0, 0.6), 0),
        ((0, 0, 1), (0, 0), 10),
        ((0, 0, 2), (0, 0), -10),
    ],
)
def test_an_action_is_repeated_for_five_ticks_against_drag(action, push, degrees):
    env = scene({0: (0, 0)})
    step(env, action)
    gain = sum(0.94**tick for tick in range(1, 6))
    assert (env.s.vx[0, 0], env.s.vz[0, 0]) == pytest.approx((push[0] * gain, push[1] * gain))
    assert math.degrees(env.s.heading[0, 0]) == pytest.approx(degrees)


def test_a_bounce_keeps_momentum_and_four_fifths_of_the_closing_speed():
    env = scene({0: (0, 0), BALL: (1.2, 0)})
    env.s.vx[0, 0] = 10
    assert rules.collide(env.s, 0, 0, BALL, 0.0)
    player, ball = env.s.vx[0, [0, BALL]]
    assert (50 * player + 3 * ball, ball - player) == pytest.approx((500, 8))


@pytest.mark.parametrize(("run", "was_touching", "speed"), [(1, False, 40 / 3), (0, False, 0), (1, True, 0)])
def test_a_kick_needs_forward_and_a_new_contact(run, was_touching, speed):
    env = scene({0: (0, 0), BALL: (0, 1.12)})
    env.everyone.action[0, 0, rules.RUN], env.s.touching[0, 0] = run, was_touching
    rules.meet_ball(env.s, env.o, 0, 0)
    assert (env.s.vx[0, BALL], env.s.vz[0, BALL]) == pytest.approx((0, speed))


def test_a_fast_ball_does_not_pass_through_a_player():
    env = scene({0: (0, 0), BALL: (1.3, 0)})
    env.s.vx[0, BALL] = -140
    rules.tick(env.s, env.o, 0)
    assert env.s.vx[0, BALL] > 0
    assert env.s.x[0, BALL] > env.s.x[0, 0]


@pytest.mark.parametrize(
    ("x", "z", "goal"),
    [(16.9, 0, True), (16.5, 0, False), (-16, 3.7, True), (15.2, -4.2, True), (14.1, 6, False), (0, 7, False)],
)
def test_a_goal_is_the_ball_touching_any_net(x, z, goal):
    assert pitch.touches_net(x, z, rules.BALL_RADIUS) == goal


@pytest.mark.parametrize(
    ("place", "velocity", "goal"),
    [((14.3, 5.0), (65, 0), False), ((14.6, 4.45), (45, 0), False), ((16, 3), (0, 45), True), ((16, 0), (65, 0), True)],
)
def test_a_fast_ball_scores_in_a_net_but_not_by_overshooting_into_a_cut_corner(place, velocity, goal):
    env = scene({BALL: place})
    env.s.vx[0, BALL], env.s.vz[0, BALL] = velocity
    step(env)
    assert env.terminated[0] == goal


@pytest.mark.parametrize(("x", "winner"), [(17, BLUE), (-17, PURPLE)])
def test_scorers_earn_more_for_an_early_goal_and_the_others_lose_one(x, winner):
    env = scene({BALL: (x, 0)})
    env.s.ticks[0] = 999
    step(env)
    assert (env.terminated[0], env.truncated[0], env.winner[0]) == (True, False, winner)
    assert env.team_reward[0, [winner, 1 - winner]] == pytest.approx([0.8, -1])
    assert not env.everyone.reward.any()


def test_time_runs_out_after_a_thousand_steps_as_a_truncated_draw():
    env = soccer()
    for _ in range(1000):
        assert not env.truncated[0]
        env.step()
    assert (env.terminated[0], env.truncated[0], env.winner[0]) == (False, True, DRAW)
    assert env.everyone.truncated.all()
    assert not env.team_reward.any()


@pytest.mark.parametrize("evaluation", [False, True])
def test_shaping_pays_only_in_training(evaluation):
    env = scene({0: (0, 0), BALL: (1.5, 0)}, evaluation=evaluation, ball_touch=0.5, ball_progress=1)
    step(env, (1, 0, 0))
    moved = (env.s.x[0, BALL] - 1.5) / 17.5
    assert moved > 0
    assert env.everyone.reward[0] == pytest.approx([0 if evaluation else 0.1, 0, 0, 0])
    assert env.team_reward[0] == pytest.approx([0, 0] if evaluation else [moved, -moved])


def test_every_body_stays_on_the_pitch():
    env, rng = soccer(200), np.random.default_rng(0)
    for _ in range(300):
        env.groups[0].action[:] = rng.integers(0, [2, 2, 3], (200, 2, 3))
        env.play_scripted(env.groups[1])
        env.step()
        x, z = abs(env.s.x), abs(env.s.z)
        beyond_corner = (x - 15.5) * 3.3 + (z - 4.2) * 1.75 > 0
        assert ((x <= 17.001) & (z <= 7.5) & ~(beyond_corner & (z > 4.2))).all()


def rays_of(env):
    """[frames, rays, 8] for player 0, the front sensor's rays first."""
    row = env.everyone.observation[0, 0]
    return np.concatenate([row[:264].reshape(3, 11, 8), row[264:].reshape(3, 3, 8)], axis=1)


def test_rays_name_what_they_meet_in_the_references_order():
    right_60, left_36 = math.radians(-60), math.radians(36)
    places = {
        0: (-4, 0),
        BALL: (-4 + 5 * math.cos(right_60), 5 * math.sin(right_60)),
        2: (-4 + 6 * math.cos(left_36), 6 * math.sin(left_36)),
        1: (-7, 3),
    }
    env = scene(places, observation="rays")
    step(env)
    newest = rays_of(env)[-1]
    expected = {
        0: (senses.MISSED, 20),
        6: (senses.SEES_OPPONENT, 6 - math.sqrt(0.75)),
        9: (senses.SEES_BALL, 5 - math.sqrt(1.124**2 - 0.376**2)),
        10: (senses.SEES_WALL, 7 / math.sin(math.radians(60))),
        11: (senses.SEES_OWN_GOAL, 13),
        12: (senses.SEES_TEAMMATE, math.sqrt(18) - math.sqrt(0.75)),
    }
    for ray, (kind, distance) in expected.items():
        assert newest[ray] == pytest.approx([*np.eye(7)[kind], distance / 20], abs=1e-6)


def test_ray_frames_are_stacked_oldest_first_and_cleared_at_kick_off():
    env = soccer(observation="rays", max_ticks=15)
    frames = [rays_of(env)[-1]]
    for _ in range(2):
        step(env, (1, 0, 1))
        frames.append(rays_of(env)[-1])
    assert np.array_equal(rays_of(env), frames)
    step(env)
    assert not rays_of(env)[:2].any()


def test_a_cast_stops_where_a_sliding_disc_first_touches_the_edge():
    corners = [(13.75, 7.5), (15.5, 4.2), (17.5, 4.2)]
    half = [*corners, *[(x, -z) for x, z in reversed(corners)]]
    starts = np.array([*half, *[(-x, -z) for x, z in half]])
    sides = np.roll(starts, -1, axis=0) - starts

    def clearance(point):
        along = (((point - starts) * sides).sum(1) / (sides**2).sum(1)).clip(0, 1)
        return np.linalg.norm(starts + along[:, None] * sides - point, axis=1).min()

    rng = np.random.default_rng(0)
    for _ in range(300):
        point = rng.uniform([-13, -6.9], [13, 6.9]) if rng.random() < 0.6 else rng.uniform([14, -3.6], [16.9, 3.6])
        angle = rng.uniform(0, 2 * math.pi)
        direction, slid = np.array([math.cos(angle), math.sin(angle)]), 0.0
        while (room := clearance(point + slid * direction) - 0.5) > 1e-6:
            slid += room
        assert pitch.cast_at_edge(*point, *direction, 0.5)[0] == pytest.approx(slid, abs=1e-3)


@pytest.mark.parametrize("observation", ["compact", "rays"])
def test_both_teams_see_the_same_game_from_their_own_end(observation):
    env, turned = soccer(50, observation=observation), soccer(50, observation=observation)
    swapped = [2, 3, 0, 1]
    for name in ("x", "z"):
        getattr(turned.s, name)[:] = -getattr(env.s, name)[:, [*swapped, BALL]]
    for e, a in np.ndindex(50, 4):
        rules.face(turned.s, e, a, env.s.heading[e, swapped[a]] + math.pi)
    actions = np.random.default_rng(0).integers(0, 3, (50, 4, 3))
    env.everyone.action[:], turned.everyone.action[:] = actions, actions[:, swapped]
    for _ in range(3):
        env.step()
        turned.step()
    calm = env.s.touches == 0
    assert calm.sum() > 25
    np.testing.assert_allclose(turned.everyone.observation[calm], env.everyone.observation[calm][:, swapped], atol=1e-5)


@pytest.mark.parametrize("team", [BLUE, PURPLE])
def test_the_scripted_team_beats_a_random_one_in_nine_games_of_ten(team):
    players = ["scripted" if side == team else "random" for side in (BLUE, PURPLE)]
    assert (play_out(soccer(400), players) == team).mean() >= 0.9


def test_neither_end_of_the_pitch_is_the_better_one():
    assert (play_out(soccer(4000), ["scripted", "scripted"]) == BLUE).mean() == pytest.approx(0.5, abs=0.025)
