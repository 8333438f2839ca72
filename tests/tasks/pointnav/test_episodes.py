import gzip
import json
import math

import numpy as np
import pytest
from typer.testing import CliRunner

import surefoot
from surefoot.cli import app
from surefoot.errors import UsageError
from surefoot.methods.choice import configure
from surefoot.rollouts.evaluation import evaluation_env
from surefoot.tasks.pointnav import agent, rules
from surefoot.tasks.pointnav.agent import FORWARD, STOP
from tests.tasks.pointnav.worlds import episode, episode_file, make, ros_map, step

GOOD = episode("good", (1, 1), (3, 1))
SEALED = episode("sealed", (1, 1), (10, 1))
TINY = {
    "num_envs": 4,
    "rollout_steps": 32,
    "threads": 1,
    "quiet": True,
    "network.hidden": [8],
    "network.memory_size": 8,
}


def lengths(env, count=2000):
    return np.array([rules.geodesic(env.s, env.o, i, *env.route[i, :2]) for i in range(min(count, len(env.ids)))])


def test_drawn_episodes_are_reachable_in_range_and_on_large_islands(tmp_path):
    free = np.ones((60, 400), bool)
    free[:, 20], free[20, :20], free[21:, :20] = False, False, False  # A closet of 2 x 2 m beside a hall of 38 x 6 m.
    for limit in (None, 5):
        env = make(maps=ros_map(tmp_path, free, 0.1), max_distance=limit, field_megabytes=4)
        found = lengths(env)
        assert 1 - 1e-5 <= found.min() < 2
        assert 0.9 * (limit or 30) < found.max() <= (limit or 30) + 1e-5
        assert env.route[:, [agent.X, agent.GOAL_X]].min() > 2.1
    assert np.histogram(env.route[:, agent.HEADING], 4, (-math.pi, math.pi))[0].min() > 0.2 * len(env.ids)


def test_nearly_straight_pairs_are_thinned_out(tmp_path):
    env = make(maps=ros_map(tmp_path), field_megabytes=1)
    ratio = lengths(env) / np.hypot(*(env.route[:2000, :2] - env.route[:2000, 3:]).T)
    assert 0 < np.mean(ratio < 1.02) < 0.2  # Unthinned, they are over half.


def test_generated_plans_vary_and_those_of_evaluation_are_held_out_and_the_same_for_every_seed():
    def plans(seed, evaluation):
        env = make(seed=seed, evaluation=evaluation, num_maps=6, eval_maps=6)
        assert len({plan.cell_size for plan in env.plans}) > 1
        return {plan.free.tobytes() for plan in env.plans}

    assert plans(0, True) == plans(1, True)
    assert len(plans(0, True) | plans(0, False) | plans(1, False)) == 18


def test_evaluation_plays_each_episode_once_before_any_again(tmp_path):
    ros_map(tmp_path)
    env = make(2, episodes=episode_file(tmp_path, *(episode(i, (1, 1), (3, 1 + i / 2)) for i in range(6))))
    played = []
    for _ in range(3):
        step(env, STOP)
        played += [env.describe(index)["episode_id"] for index in range(2)]
    assert sorted(played) == list("012345")


def test_habitats_axes_meet_a_map_with_a_shifted_and_turned_origin(tmp_path):
    ros_map(tmp_path, origin=(10, 20, math.pi / 2))
    # With no rotation the agent faces -z, which is the world's y and this map's x.
    given = {"start_position": [9, 0, -21], "start_rotation": [0, 0, 0, 1], "goals": [{"position": [9, 0, -23]}]}
    env = make(episodes=episode_file(tmp_path, GOOD | given))
    step(env, *[FORWARD] * 8, STOP)
    assert env.metrics["success"][0] == 1
    assert env.describe(0) == {"episode_id": "good", "map": "house.yaml", "step": 9, "start": [9, 21], "goal": [9, 23]}


def test_episodes_that_cannot_be_played_are_listed_by_id_and_left_out(tmp_path):
    ros_map(tmp_path)
    bad = {
        "unreachable: no path": SEALED,
        "starts in a wall": episode("walled", (4.1, 1), (1, 1)),
        "starts outside": episode("away", (-5, 1e300), (1, 1)),
        "starts too near a wall": episode("tight", (3.99, 1), (1, 1)),
        "unreachable: the goal is in a wall": episode("buried", (1, 1), (4.1, 1)),
        "zero length": episode("there", (1, 1), (1, 1)),
    }
    env = make(episodes=episode_file(tmp_path, GOOD, *bad.values(), episode("touching", (3.9, 1), (1, 1))))
    assert sorted(env.ids) == ["good", "touching"]
    for line, (reason, listed) in zip(env.left_out, bad.items(), strict=True):
        assert line.startswith(f"episode {listed['episode_id']} on house.yaml: {reason}")


def test_goals_past_the_memory_limit_are_listed_and_a_distance_limit_filters(tmp_path):
    ros_map(tmp_path)
    file = episode_file(tmp_path, *(episode(i, (1, 1), (1, 1.5 + i / 2)) for i in range(8)))
    env = make(episodes=file, field_megabytes=0.1)
    assert (len(env.ids), len(env.left_out)) == (4, 4)
    np.testing.assert_allclose(lengths(env), [0.5 + int(name) / 2 for name in env.ids], atol=0.05)
    assert sorted(make(episodes=file, max_distance=1.8).ids) == ["0", "1", "2"]


@pytest.mark.parametrize("pattern", [None, "{data_path}/scenes/{scene}.json"])
def test_a_split_is_read_from_its_folder_with_all_its_content(tmp_path, pattern):
    split = tmp_path / "val"
    for name in ("a", "b"):
        ros_map(tmp_path / "maps", name=name)
        text = json.dumps({"episodes": [episode(name, (1, 1), (3, 1), scene=f"gibson/{name}.glb")]}).encode()
        file = split / (f"scenes/{name}.json" if pattern else f"content/{name}.json.gz")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text if pattern else gzip.compress(text))
    (split / "val.json.gz").write_bytes(
        gzip.compress(json.dumps({"episodes": [], "content_scenes_path": pattern}).encode())
    )
    env = make(episodes=split, maps=tmp_path / "maps")
    assert sorted(env.listed(i)[:2] for i in range(2)) == [("a", "a.yaml"), ("b", "b.yaml")]


@pytest.mark.parametrize(("name", "flags"), [("val.json", []), ("val.json.gz", ["--split"])])
def test_written_episodes_and_plans_read_back_the_same(tmp_path, name, flags):
    def written(out, *settings):
        result = CliRunner().invoke(app, ["episodes", "-o", str(out), *settings])
        assert result.exit_code == 0, result.exception
        return out

    first = written(tmp_path / "one" / name, "env.eval_maps=3", "--episodes", "20", *flags)
    assert (tmp_path / "one" / "content").exists() == bool(flags)
    again = json.loads(written(tmp_path / "again.json", f"env.episodes={first}").read_text())["episodes"]
    env = evaluation_env(configure("pointnav", {"env.eval_maps": 3}))
    expected = {(env.listed(i).scene + ".yaml", env.listed(i).id): i for i in range(20)}
    assert len(again) == 20
    for record in again:
        index = expected[record["scene_id"], record["episode_id"]]
        original = episode("", env.listed(index).start, env.listed(index).goal, math.degrees(env.listed(index).heading))
        np.testing.assert_allclose(record["start_position"][::2], original["start_position"][::2], atol=1e-6)
        assert abs(np.dot(record["start_rotation"], original["start_rotation"])) == pytest.approx(1)
        assert record["info"]["geodesic_distance"] == pytest.approx(lengths(env, 20)[index], abs=1e-3)
    assert "exists" in str(CliRunner().invoke(app, ["episodes", "-o", str(first)]).exception)


def test_a_scenario_is_played_on_its_map_at_the_given_cell_size(tmp_path):
    (tmp_path / "a b.map").write_text("type octile\nheight 3\nwidth 6\nmap\n......\n@@@@@@\n......\n")
    lines = ["version 1", "0\tmaps/a b.map\t6\t3\t0\t0\t5\t0\t5", "0 maps/a b.map 6 3 0 0 0 2 0", ""]
    (tmp_path / "a.scen").write_bytes("\r\n".join(lines).encode())
    env = make(maps=tmp_path / "a.scen", cell_size=2)
    assert (*env.listed(0).start, *env.listed(0).goal, *lengths(env)) == pytest.approx((1, 5, 11, 5, 10), abs=0.05)
    assert env.left_out == ["episode line 3 on a b.map: unreachable: no path joins the start and the goal"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("{", "as Habitat episodes"),
        ("[]", 'a list "episodes"'),
        ('{"episodes": []}', "lists no episodes"),
        (
            json.dumps({"episodes": [GOOD | {"start_position": [math.nan, 0, 0]}]}),
            r"episodes\[0\].start_position.0=nan",
        ),
        (json.dumps({"episodes": [GOOD | {"scene_id": "mouse.glb"}]}), "mouse.yaml .* Did you mean house"),
        (json.dumps({"episodes": [SEALED]}), "None of the 1 episodes .*\n  episode sealed"),
    ],
)
def test_a_bad_episode_file_is_refused_with_the_reason(tmp_path, text, reason):
    ros_map(tmp_path)
    (tmp_path / "val.json").write_text(text)
    with pytest.raises(UsageError, match=reason):
        make(episodes=tmp_path / "val.json")


def test_without_the_check_an_unreachable_episode_is_named_in_an_incident_and_training_goes_on(tmp_path):
    ros_map(tmp_path)
    file = episode_file(tmp_path, SEALED, *(episode(i, (1, 1), (3, 1)) for i in range(19)))
    run = surefoot.train(
        "pointnav", tmp_path / "run", steps=2048, env={"episodes": file, "check_episodes": False}, **TINY
    )
    (incident,) = (json.loads(path.read_text()) for path in run.path.glob("incidents/*/incident.json"))
    assert incident["cause"] == "bad-reward"
    assert "episode_id sealed, map house.yaml" in incident["message"]
    assert incident["count"] > 1
    assert run.summary["steps"] >= 2048
    assert surefoot.evaluate(run, episodes=20)["cut_episodes"] == 1


def test_a_resumed_run_rebuilds_its_maps_and_ends_with_the_same_weights(tmp_path):
    settings = {"env.num_maps": 2, "schedule_steps": 512, **TINY}
    whole = surefoot.train("pointnav", tmp_path / "whole", steps=512, **settings)
    half = surefoot.train("pointnav", tmp_path / "half", steps=256, **settings)
    assert surefoot.resume(half, steps=512, quiet=True).summary["weights_sha256"] == whole.summary["weights_sha256"]


def test_a_state_saved_on_other_maps_is_not_loaded(caplog):
    env = make(4, seed=0, evaluation=False, num_maps=1)
    env.load_state_dict(make(4, seed=1, evaluation=False, num_maps=3).state_dict())
    assert "maps or episodes have changed" in caplog.text
    np.testing.assert_array_equal(env.s.pose, env.route[env.s.episode, :3])
