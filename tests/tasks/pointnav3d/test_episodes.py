import gzip
import json

import gymnasium
import numpy as np
import pytest

import surefoot
from surefoot.errors import UsageError
from surefoot.tasks.pointnav.agent import FORWARD
from tests.tasks.pointnav.worlds import step
from tests.tasks.pointnav3d.buildings import (
    box,
    episode,
    follow,
    house,
    in_building,
    make,
    place,
    triangles,
    write_glb,
    write_obj,
    y_up,
)
from tests.toys import assert_checkpoints_finite, causes

GOOD, SEALED = episode("good", (1, 1, 0), (6, 1, 0)), episode("sealed", (1, 1, 0), (11, 3, 0))
SMALL = {"num_envs": 4, "network.hidden": [16], "algorithm.minibatches": 1, "fused": False, "quiet": True}


def test_episodes_that_cannot_be_played_are_named_and_left_out(tmp_path):
    bad = [
        SEALED,
        episode("outside", (-5, 1, 0), (2, 2, 0)),
        episode("aloft", (1, 1, 0), (2, 2, 1e300)),
        episode("still", (1, 1, 0), (1, 1, 0)),
    ]
    env = in_building(tmp_path, house(), GOOD, *bad)
    assert env.ids.tolist() == ["good"]
    assert [line[:70] for line in env.left_out] == [
        "episode sealed on house.glb: unreachable: no path joins the start and ",
        "episode outside on house.glb: starts more than 2 m beside, or 4 m abov",
        "episode aloft on house.glb: unreachable: the goal is more than 2 m bes",
        "episode still on house.glb: zero length: it starts at its goal",
    ]
    with pytest.raises(UsageError, match=r"None of the 1 episodes(.|\n)*sealed"):
        in_building(tmp_path, house(), SEALED)


def test_habitats_frame_is_followed_and_points_snap_to_the_walkable_area(tmp_path):
    write_obj(tmp_path / "house.obj", y_up(house() + np.array([100, 50, 7])))
    facing_minus_z = {"start_position": [100.02, 7.17, -51], "start_rotation": [0, 0, 0, 1]}
    (tmp_path / "val.json").write_text(
        json.dumps({"episodes": [episode("a", (0, 0, 0), (102, 55, 7)) | facing_minus_z]})
    )
    env = make(episodes=tmp_path / "val.json")
    assert place(env) == pytest.approx([100.13, 51, 7], abs=0.03)
    step(env, FORWARD)
    assert place(env)[1] == pytest.approx(51.25)
    assert follow(env).tolist() == [[1, pytest.approx(1, abs=0.02)]]


def test_fields_cover_only_the_islands_in_use_and_a_scene_without_episodes_does_no_harm(tmp_path):
    write_glb(tmp_path / "other.glb", triangles(house()))
    in_the_sealed_room = episode("inside", (10, 1, 0), (11, 5, 0))
    env = in_building(tmp_path, house(), in_the_sealed_room, SEALED | {"scene_id": "other.glb"})
    assert len(env.s.fields) * 0.05**2 == pytest.approx(2.55 * 5.75, rel=0.05)
    assert place(env) == pytest.approx([10, 1, 0], abs=1e-3)
    assert follow(env)[0, 0] == 1


def test_a_scene_is_found_by_its_folder_and_its_suffix(tmp_path):
    for folder, shift in (("test", 0), ("other", 40)):
        (tmp_path / "meshes" / folder).mkdir(parents=True)
        write_glb(tmp_path / "meshes" / folder / "house.glb", triangles(house()) + shift)
        write_obj(tmp_path / "meshes" / folder / "house.obj", house() + 40)
    file = tmp_path / "val.json"
    file.write_text(json.dumps({"episodes": [GOOD]}))
    assert make(episodes=file, scenes=tmp_path / "meshes").left_out == []
    file.write_text(json.dumps({"episodes": [GOOD | {"scene_id": "gibson/mouse.glb"}]}))
    with pytest.raises(UsageError, match=r"needs a mesh named mouse.glb.*Set env.scenes.*Did you mean house"):
        make(episodes=file)


def test_unchecked_an_unreachable_goal_is_the_guards_to_name(tmp_path):
    in_building(tmp_path, house(), GOOD, SEALED)
    options = {"episodes": str(tmp_path / "val.json"), "check_episodes": False, "episode_length": 10}
    run = surefoot.train("pointnav3d", tmp_path / "run", steps=256, env=options, **SMALL)
    assert causes(run) == ["bad-reward"]
    assert "sealed" in next((tmp_path / "run" / "incidents").rglob("incident.json")).read_text()
    assert_checkpoints_finite(run)


def test_written_episodes_play_as_the_drawn_ones_did(command, tmp_path):
    status, output, _ = command(
        "episodes",
        "--preset",
        "pointnav3d",
        "-o",
        "val/val.json.gz",
        "--episodes",
        12,
        "--split",
        "env.eval_buildings=2",
    )
    assert (status, output) == (0, "Wrote 12 episodes to val/val.json.gz\n")
    env = make(12, episodes=tmp_path / "val", cell_size=0.1)
    assert env.left_out == []
    (file, _) = sorted((tmp_path / "val" / "content").iterdir())
    written = {
        one["episode_id"]: one["info"]["geodesic_distance"]
        for one in json.loads(gzip.decompress(file.read_bytes()))["episodes"]
    }
    played = {
        name: env.shortest(index) for index, name in enumerate(env.ids) if env.listed(index).scene == "eval-0.glb"
    }
    assert played == pytest.approx(written, abs=0.05)
    assert follow(env)[:, 0].all()


def test_a_cnn_learns_from_the_image_after_imitating_the_follower(tmp_path):
    options = {"image": True, "resolution": 16, "num_buildings": 1}
    imitation = {"scripted_steps": 512, "epochs": 2, "warmup_steps": 0}
    run = surefoot.train("pointnav3d", tmp_path, steps=384, env=options, imitation=imitation, **SMALL)
    rows = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [row["phase"] for row in rows] == ["imitation", "imitation", "reinforcement"]
    assert rows[1]["agent/imitation_loss"] < rows[0]["agent/imitation_loss"]
    assert run.summary["incidents"] == 0


@pytest.mark.slow
def test_gymnasium_gets_habitats_observation_and_a_blind_agent_no_depth():
    env = gymnasium.make("surefoot.gym:surefoot/PointNav3D-v0", num_buildings=1)
    observation, _ = env.reset(seed=0)
    assert observation in env.observation_space
    assert observation["depth"].shape == (64, 64, 1)
    assert observation["depth"].max() > 0
    blind = make(blind=True, eval_buildings=1)
    assert list(blind.groups[0].observation_space) == ["goal", "goal_features", "last_step", "trail"]
    assert blind.render().shape[1] < 600


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agent_height": 1}, "camera_height=1.25 is above"),
        ({"max_climb": 0.8}, "under half"),
        ({"image": False, "ranges": False}, "env.blind=true"),
    ],
)
def test_options_that_contradict_each_other_are_refused(options, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        surefoot.train("pointnav3d", tmp_path, env=options)


def test_meshes_of_one_name_are_told_apart_by_their_folders(command, tmp_path):
    for room, shift in (("room_0", 0), ("room_1", 40)):
        (tmp_path / "replica" / room / "habitat").mkdir(parents=True)
        write_glb(tmp_path / "replica" / room / "habitat" / "mesh.glb", triangles(house()) + shift)
    settings = "env.scenes=replica", "env.cell_size=0.1", "env.field_megabytes=1"
    command("episodes", "--preset", "pointnav3d", "-o", "split/val.json.gz", "--split", "--episodes", 12, *settings)
    env = make(episodes=tmp_path / "split", scenes=tmp_path / "replica", cell_size=0.1)
    assert env.left_out == []
    assert sorted(env.scene_ids) == ["room_0/habitat/mesh.glb", "room_1/habitat/mesh.glb"]
    with pytest.raises(UsageError, match=r"room_0.* and room_1.* would both be played on"):
        make(episodes=tmp_path / "split", scenes=tmp_path / "replica" / "room_0")


def test_one_scene_may_be_named_in_several_ways(tmp_path):
    names = "house.glb", "gibson/house.glb", "data/gibson/house.glb", "/mnt/gibson/house.glb"
    env = in_building(tmp_path, house(), *(GOOD | {"scene_id": name} for name in names))
    assert (len(env.ids), env.scene_ids) == (4, ["house.glb"])


def test_a_point_goes_to_a_roof_or_a_table_only_if_it_lies_on_it(tmp_path, caplog):
    roof, table = box((-0.2, 12.2), (-0.2, 6.2), (2.6, 2.7)), box((5, 8), (1, 4), (0.7, 0.75))
    building = house(roof, table)
    on_top = in_building(tmp_path, building, episode("on top", (1, 1, 2.8), (6, 1, 2.8)))
    assert on_top.listed(0).heights == pytest.approx((2.7, 2.7), abs=0.02)
    assert "are moved" not in caplog.text
    for start, goal in [((1, 1, 1.5), (6, 5, 1.5)), ((1, 1, 0), (6.5, 2.5, 0))]:
        assert in_building(tmp_path, building, episode("a", start, goal)).listed(0).heights == pytest.approx(
            (0, 0), abs=0.02
        )
    assert "house.glb: 2 of 2 starts and goals are moved by over 0.5 m, and up to 1.5 m" in caplog.text
