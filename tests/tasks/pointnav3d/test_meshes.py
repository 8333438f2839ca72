import json
import math
import re
import sys

import numpy as np
import pytest

from surefoot.errors import UsageError
from surefoot.tasks.pointnav3d.meshes import fitting, formats, polygons
from surefoot.tasks.pointnav3d.scenes import cache, ground
from tests.tasks.pointnav3d.buildings import (
    SHARED_MESHES,
    box,
    house,
    joined,
    make,
    needs_shared_meshes,
    opened,
    triangles,
    two_storeys,
    walls,
    write_dae,
    write_glb,
    write_obj,
    write_ply,
    y_up,
)

CRATES = [box((x, x + 0.62), (2, 2.62), (0, 0.62)) for x in (1.02, 6.02)]
QUADS = house(*CRATES)
TRIANGLES = triangles(QUADS)
FAR_OFF = np.array([500_000, 5_400_000, 300])


def summary(scene):
    """The area of the floor, and the length of the way round the inner wall."""
    points, nodes, _ = scene.snap(np.array([(2.2, 1.2, 0.1), (6.2, 1.2, 0.1)]))
    length = scene.distances_to(np.append(points[0], nodes[0]))[nodes[1]]
    return len(scene.floor_nodes()) * scene.cell_size**2, length


def assert_is_the_house(scene):
    assert summary(scene) == pytest.approx((60.8, 7.6), rel=0.03)


def with_config(mesh, **config):
    mesh.with_suffix(".stage_config.json").write_text(json.dumps(config))
    return mesh


def glb_of_instances(path):
    """As Blender writes it: y up by the root's rotation, and one crate placed twice, once in a mirror."""
    nodes = [{"mesh": 0}, {"mesh": 1, "translation": [102, 200, 0], "scale": [62] * 3}]
    nodes += [{"mesh": 1, "translation": [664, 200, 0], "scale": [-62, 62, 62]}]
    nodes += [{"children": [0, 1, 2], "scale": [0.01] * 3, "rotation": [-(0.5**0.5), 0, 0, 0.5**0.5]}]
    return write_glb(path, triangles(house()) * 100, triangles(box((0, 1), (0, 1), (0, 1))), nodes=nodes)


def dae_of_instances(path):
    library = '<node id="house"><translate>0 0 5</translate><instance_geometry url="#shape"/></node>'
    nodes = '<node><scale>10 10 10</scale><instance_node url="#house"/></node>'
    return write_dae(path, QUADS * 10, metres="0,01", nodes=nodes, library=library)


def dae_from_a_german_exporter(path):
    """With decimal commas, and a material that is missing."""
    material = '<technique_common><instance_material symbol="a" target="#gone"/></technique_common>'
    bound = f"<bind_material>{material}</bind_material>"
    nodes = f'<node><instance_geometry url="#shape">{bound}</instance_geometry></node>'
    path.write_text(re.sub(r"(?<=\d)\.(?=\d+[ <])", ",", write_dae(path, QUADS, nodes=nodes).read_text()))
    return path


def flipped(faces):
    return np.where((np.arange(len(faces)) % 3 == 0)[:, None, None], faces, faces[:, ::-1])


EXPORTS = {
    "z up.glb": lambda path: write_glb(path, TRIANGLES),
    "y up.glb": lambda path: write_glb(path, y_up(TRIANGLES)),
    "instances.GLB": glb_of_instances,
    "flipped.glb": lambda path: write_glb(path, flipped(TRIANGLES)),
    "far off.glb": lambda path: write_glb(path, TRIANGLES, nodes=[{"mesh": 0, "translation": FAR_OFF.tolist()}]),
    "config.glb": lambda path: with_config(
        write_glb(path, y_up(TRIANGLES) * 100), up=[0, 1, 0], front=[0, 0, -1], units_to_meters=0.01
    ),
    "turned.glb": lambda path: with_config(write_glb(path, TRIANGLES[..., [1, 2, 0]]), up=[0, 1, 0], front=[1, 0, 0]),
    "y up.obj": lambda path: write_obj(path, y_up(TRIANGLES)),
    "z up quads.obj": lambda path: write_obj(path, QUADS),
    "from 3ds max.obj": lambda path: write_obj(path, y_up(TRIANGLES), relative=True, newline="\r\n", prefix="\ufeff"),
    "far off.obj": lambda path: write_obj(path, TRIANGLES + FAR_OFF),
    "binary.ply": lambda path: write_ply(path, TRIANGLES),
    "text.ply": lambda path: write_ply(path, y_up(TRIANGLES), "ascii"),
    "mixed.ply": lambda path: write_ply(path, [*TRIANGLES[:12], *QUADS[6:]]),
    "mixed text.ply": lambda path: write_ply(path, [*TRIANGLES[:12], *QUADS[6:]], "ascii"),
    "big-endian.ply": lambda path: write_ply(path, QUADS, "binary_big_endian"),
    "inches.dae": lambda path: write_dae(path, QUADS / 0.0254, metres=0.0254),
    "y up.dae": lambda path: write_dae(path, y_up(TRIANGLES) * 1000, metres=0.001, up="Y_UP"),
    "says y but is z.dae": lambda path: write_dae(path, TRIANGLES, up="Y_UP"),
    "instances.dae": dae_of_instances,
    "commas.dae": dae_from_a_german_exporter,
}


@pytest.mark.parametrize("name", EXPORTS)
def test_the_same_house_comes_of_each_export(name, tmp_path):
    scene = opened(EXPORTS[name](tmp_path / name))
    assert_is_the_house(scene)
    assert len(scene.tree.triangles) == len(TRIANGLES)
    assert scene.tree.triangles.max((0, 1)) == pytest.approx([12.4, 6.4, 2.7], abs=1e-4)
    assert bool(scene.notes) == name.startswith(
        ("y up.glb", "instances.GLB", "z up quads", "far off.obj", "binary", "mixed", "big", "says")
    )


def test_settings_override_the_file_and_its_config(tmp_path):
    upside_down = TRIANGLES * (1000, -1000, -1000)
    file = with_config(write_dae(tmp_path / "a.dae", upside_down, metres=0.5), up=[0, 1, 0], units_to_meters=3)
    assert_is_the_house(opened(file, units="mm", up="-Z"))
    assert_is_the_house(
        opened(write_ply(tmp_path / "a.ply", TRIANGLES[..., [2, 1, 0]] * (4, 4, -4)), units=0.25, up="x")
    )


@pytest.mark.parametrize("turn", [np.asarray, y_up])
@pytest.mark.parametrize("name", ["a.glb", "a.obj"])
def test_a_tall_house_and_bare_walls_are_stood_up_right(name, turn, tmp_path):
    write = write_glb if name == "a.glb" else write_obj
    tower = joined(*(two_storeys() + np.array([0, 0, 5.6 * pair]) for pair in range(2)))
    assert opened(write(tmp_path / name, turn(triangles(tower))), cell_size=0.1).tree.triangles[
        ..., 2
    ].max() == pytest.approx(11.2)
    bare = opened(write(tmp_path / name, turn(triangles(walls()))), add_floor=True, cell_size=0.1)
    assert bare.tree.triangles[..., 2].max() == pytest.approx(2.6)


@pytest.mark.parametrize("turn", [np.asarray, y_up])
@pytest.mark.parametrize(("name", "write"), [("a.glb", write_glb), ("a.obj", write_obj)])
@pytest.mark.parametrize(("width", "height"), [(2, 3), (1.2, 2.5), (6, 2)])
def test_a_corridor_and_a_cellar_are_not_laid_on_their_sides(width, height, name, write, turn, tmp_path):
    scene = opened(write(tmp_path / name, turn(triangles(box((0, 12), (0, width), (0, height))))), cell_size=0.1)
    assert scene.tree.triangles[..., 2].max() == pytest.approx(height)


def test_an_up_axis_that_is_in_doubt_is_named(tmp_path):
    (note,) = opened(write_obj(tmp_path / "a.obj", box((0, 9), (0, 3.3), (0, 3))), cell_size=0.1).notes
    assert "set env.up=z" in note


@pytest.mark.parametrize(("name", "write"), [("a.obj", write_obj), ("a.ply", write_ply), ("a.dae", write_dae)])
def test_a_doorway_in_a_polygon_stays_open(name, write, tmp_path):
    outline = [(0, 0), (2, 0), (2, 2), (3, 2), (3, 0), (6, 0), (6, 2.6), (0, 2.6)]
    wall = np.array([(7.02, y, z) for y, z in outline])
    scene = opened(write(tmp_path / name, [*house(), wall]), up="z")
    nodes = scene.snap(np.array([(6.2, 2.7, 0.1), (8.2, 2.7, 0.1)]))[1]
    assert scene.ground.island[nodes[0]] == scene.ground.island[nodes[1]]


def test_the_triangles_of_any_polygon_have_its_area():
    random = np.random.default_rng(0)
    for corners in range(4, 30):
        angles = (np.arange(corners) + random.uniform(0, 0.9, corners)) / corners * math.tau
        points = random.uniform(0.2, 1, corners) * np.exp(1j * angles)
        area = (points.conj() * np.roll(points, -1)).imag.sum() / 2
        outline = (
            np.column_stack([points.real, points.imag, np.zeros(corners)]) @ np.linalg.qr(random.normal(size=(3, 3)))[0]
        )
        a, b, c = polygons.triangulate(outline, [range(corners)]).swapaxes(0, 1)
        assert np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2 == pytest.approx(area)


@pytest.mark.parametrize(
    ("extra", "note"),
    [
        (triangles(box((0, 1), (0, 1), (343_583, 343_584))), "12 triangles lie apart from the building, up to 343,58"),
        (triangles(box((-900, -899), (70, 71), (-40, -39))), "12 triangles lie apart"),
        (np.full((2, 3, 3), np.nan), "2 triangles with corners that are not finite"),
    ],
)
def test_strays_are_left_out_and_named(extra, note, tmp_path):
    scene = opened(write_glb(tmp_path / "a.glb", joined(TRIANGLES, extra)))
    assert_is_the_house(scene)
    assert note in scene.notes[0]


def test_an_endless_ground_plane_is_walked_only_near_the_building(tmp_path):
    plane = triangles(box((-1000, 1000), (-1000, 1000), (0, 0))[4:5])
    scene = opened(write_glb(tmp_path / "a.glb", joined(triangles(walls()), plane)))
    assert len(scene.floor_nodes()) * 0.05**2 == pytest.approx(16.4 * 10.4 - 30, rel=0.1)


@pytest.mark.parametrize("roof", [[], [box((-0.2, 12.2), (-0.2, 6.2), (2.6, 2.8))]])
def test_bare_walls_need_a_floor(roof, tmp_path):
    file = write_dae(tmp_path / "walls.dae", joined(walls(), *CRATES, *roof))
    with pytest.raises(UsageError, match=r"walls.dae has no floor to walk on.*env.add_floor=true"):
        opened(file)
    assert_is_the_house(opened(file, add_floor=True))
    assert opened(write_glb(tmp_path / "a.glb", TRIANGLES), add_floor=True).notes == ()


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-300])
    return path


def holding(content):
    def write(path):
        path.write_bytes(content)
        return path

    return write


def dae_of_nested_instances(path):
    library = '<node id="n0"><instance_geometry url="#shape"/></node>'
    library += "".join(f'<node id="n{i + 1}">' + f'<instance_node url="#n{i}"/>' * 10 + "</node>" for i in range(9))
    return write_dae(path, QUADS, nodes='<node><instance_node url="#n9"/></node>', library=library)


REFUSED = {
    "cm.obj": (
        lambda path: write_obj(path, TRIANGLES * 100),
        r"measures 1,240 x 640 x 270 m.*wrong: env.units=cm makes it 12.4 x 6.4 x 2.7 m",
    ),
    "mm.ply": (lambda path: write_ply(path, TRIANGLES * 1000), "wrong: env.units=mm"),
    "inches.glb": (lambda path: write_glb(path, TRIANGLES / 0.0254), "wrong: env.units=in"),
    "twice.dae": (lambda path: write_dae(path, TRIANGLES, metres=0.01), "wrong: env.units=m makes"),
    "unit cube.glb": (lambda path: write_glb(path, TRIANGLES / 12.4), "scaled down"),
    "plank.glb": (lambda path: write_glb(path, triangles(box((0, 5), (0, 0.3), (0, 0.1)))), "no room for the agent"),
    "wide.glb": (
        lambda path: write_glb(path, triangles(box((0, 290), (0, 290), (0, 3)))),
        "168,200 m² .* limit is 150,000",
    ),
    "cloud.ply": (lambda path: write_ply(path, TRIANGLES, points_only=True), "point cloud"),
    "cloud.obj": (holding(b"v 0 0 0\nv 1 2 3\nv 4 4 4\n"), "point cloud"),
    "nan.glb": (lambda path: write_glb(path, TRIANGLES * np.nan), "no triangle whose corners are finite"),
    "short.glb": (lambda path: cut_short(write_glb(path, TRIANGLES)), "damaged"),
    "short.ply": (lambda path: cut_short(write_ply(path, TRIANGLES)), "damaged"),
    "short text.ply": (lambda path: cut_short(write_ply(path, TRIANGLES, "ascii")), "damaged"),
    "short.dae": (lambda path: cut_short(write_dae(path, TRIANGLES)), "damaged"),
    "index.obj": (holding(b"v 0 0 0\nv 1 2 3\nv 4 4 4\nf 1 2 3 9\n"), "a vertex that is not among its 3"),
    "empty.obj": (holding(b""), "it is empty"),
    "page.glb": (holding(b"<html>Not found</html>"), "does not start as a GLB"),
    "lfs.glb": (holding(b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
    "a.fbx": (holding(b"Kaydara"), "GLB, OBJ, PLY or DAE"),
    "draco.glb": (lambda path: write_glb(path, TRIANGLES, extensionsUsed=["KHR_draco_mesh_compression"]), "KHR_draco"),
    "linked.glb": (
        lambda path: write_glb(path, TRIANGLES, buffers=[{"uri": "a.bin", "byteLength": 1}]),
        "another file",
    ),
    "linked.dae": (
        lambda path: write_dae(path, QUADS, nodes='<node><instance_node url="b.dae#a"/></node>'),
        "b.dae#a, which it does not hold",
    ),
    "many.dae": (dae_of_nested_instances, "54,000,000,000 triangles, and the limit is 10,000,000"),
    "many.glb": (
        lambda path: write_glb(path, np.tile(TRIANGLES, (100, 1, 1)), nodes=[{"mesh": 0}] * 1000),
        "10,800,000 triangles",
    ),
    "many.ply": (holding(b"ply\nformat ascii 1.0\nelement face 99000000\nend_header\n"), "99,000,000 triangles"),
    "config.obj": (
        lambda path: with_config(write_obj(path, TRIANGLES), up=[0, 0, 0]),
        "config.stage_config.json.*all zeros",
    ),
    "units.obj": (lambda path: with_config(write_obj(path, TRIANGLES), units_to_meters=-1), "units_to_meters"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(name, tmp_path):
    write, cause = REFUSED[name]
    with pytest.raises(UsageError, match=cause) as refusal:
        opened(write(tmp_path / name))
    assert name.partition(".")[0] in str(refusal.value)


def test_a_large_file_is_refused_unread_and_a_missing_extra_is_named(tmp_path, monkeypatch):
    with (tmp_path / "a.glb").open("wb") as file:
        file.truncate(formats.MAX_FILE_BYTES + 1)
    with pytest.raises(UsageError, match="over 1,000 MB"):
        opened(tmp_path / "a.glb")
    monkeypatch.setitem(sys.modules, "trimesh", None)
    with pytest.raises(UsageError, match=r'pip install ".\[meshes\]"'):
        opened(write_glb(tmp_path / "a.glb", TRIANGLES + 0.123))


def test_a_folder_plays_what_it_can_and_configs_may_lie_apart_from_their_meshes(tmp_path):
    for folder in ("stages", "configs", ".trash"):
        (tmp_path / folder).mkdir()
    write_glb(tmp_path / "stages" / "house.glb", TRIANGLES * 100)
    config = tmp_path / "configs" / "other.stage_config.json"
    config.write_text(json.dumps({"render_asset": "../stages/house.glb", "units_to_meters": 0.01, "margin": 0.03}))
    write_obj(tmp_path / "chair.obj", CRATES[0])
    for name in ("notes.txt", "._house.glb", ".trash/old.glb"):
        (tmp_path / name).write_text("no mesh")
    env = make(scenes=tmp_path, field_megabytes=1)
    assert [line.partition(":")[0] for line in env.left_out] == ["scene chair.obj is left out"]
    assert [scene.name for scene in env.scenes] == ["house.glb"]
    assert_is_the_house(opened(config))


def test_a_second_load_works_nothing_out_again(tmp_path, own_cache, monkeypatch):
    first = make(scenes=write_obj(tmp_path / "a.obj", TRIANGLES), field_megabytes=1)
    monkeypatch.delattr(fitting, "fit")
    monkeypatch.delattr(ground, "distances")
    second = make(scenes=(tmp_path / "a.obj").rename(tmp_path / "b.obj"), field_megabytes=1)
    assert all(np.array_equal(ours, theirs) for ours, theirs in zip(first.s, second.s, strict=True))
    assert (second.scenes[0].name, second.scenes[0].notes) == ("b.obj", first.scenes[0].notes)


def test_the_cache_follows_the_content_the_config_and_the_settings(tmp_path, own_cache):
    file = write_glb(tmp_path / "a.glb", TRIANGLES)
    sizes = [len(opened(file)), len(opened(file, agent_radius=0.2)), len(opened(file, units=1.1))]
    sizes += [len(opened(write_glb(file, triangles(house())))), len(opened(with_config(file, units_to_meters=1.2)))]
    assert len(set(sizes)) == 5
    one, other = (make(scenes=file, seed=seed, field_megabytes=1).s.fields for seed in range(2))
    assert not np.array_equal(one, other)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:100],
        lambda data: data[:-9] + b"\x7f" * 9,
        lambda data: data.replace(b'"format": "%d"' % cache.FORMAT, b'"format": "9"'),
    ],
)
def test_a_damaged_cache_is_made_again(damage, tmp_path, own_cache):
    opened(file := write_glb(tmp_path / "a.glb", TRIANGLES))
    (stored,) = own_cache.iterdir()
    sound = stored.read_bytes()
    stored.write_bytes(damage(sound))
    assert stored.read_bytes() != sound
    assert_is_the_house(opened(file))
    assert stored.read_bytes() == sound


def test_the_cache_is_bounded_and_may_be_unwritable(tmp_path, own_cache, monkeypatch, caplog):
    monkeypatch.setattr(cache, "MAX_BYTES", 2500)
    for key in "abc":
        cache.store(key, {"x": np.zeros(1000, np.uint8)})
    assert len(list(own_cache.iterdir())) == 2
    file = write_glb(tmp_path / "a.glb", TRIANGLES)
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))
    assert_is_the_house(opened(file))
    assert "Cannot write to" in caplog.text


@needs_shared_meshes
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "storeys", "area"),
    [
        ("bookstore.glb", [0], 123),
        ("hospital_two_floors.glb", [0, 3], 2236),
        ("small_warehouse.glb", [0], 195),
        ("willowgarage_collision.dae", [0], 1944),
    ],
)
def test_real_buildings_have_their_floors(name, storeys, area):
    scene = opened(SHARED_MESHES / name, add_floor=True).on_floors()
    assert len(scene) * 0.05**2 == pytest.approx(area, rel=0.05)
    heights, islands = scene.ground.height + scene.origin[2], scene.ground.island
    assert sorted(round(np.median(heights[islands == island])) for island in np.unique(islands)) == storeys
