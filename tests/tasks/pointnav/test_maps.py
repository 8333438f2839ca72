import numpy as np
import pytest
from PIL import Image

from surefoot.errors import UsageError
from surefoot.tasks.pointnav.maps import find_maps, read_map
from tests.tasks.pointnav.worlds import episode, episode_file, make, ros_map

GREY = np.array([[254, 0, 205], [255, 100, 210]], np.uint8)
FREE = [[True, False, True], [True, False, False]]  # Bottom row first. 205 is unknown, and 210 is free.
YAML = "image: {}\nresolution: 0.05\norigin: [-1.0, 2.0, 0.0]\nnegate: {}\noccupied_thresh: 0.65\nfree_thresh: 0.196\n"
GRID = "type octile\nheight 2\nwidth 4\nmap\n.G@T\nSWO.\n"


def read(folder, image, negate=0, text=YAML):
    (folder / "map.yaml").write_bytes(text.format(image, negate).encode())
    return read_map(folder / "map.yaml", 1.0)


@pytest.mark.parametrize(
    "pgm",
    [
        b"P5\n3 2\n255\n" + GREY.tobytes(),
        b"P5\n# CREATOR: map_saver.cpp 0.050 m/pix\n3 2\n# another\n255\n" + GREY.tobytes(),
        b"P2\r\n# plain\r\n3 2\r\n255\r\n254 0 205\r\n255 100 210\r\n",
        b"P5\n3 2\n65535\n" + (GREY.astype(np.uint16) * 257).astype(">u2").tobytes(),
    ],
    ids=["binary", "comments", "plain-crlf", "16-bit"],
)
def test_every_form_of_pgm_gives_the_same_floor(tmp_path, pgm):
    (tmp_path / "map.pgm").write_bytes(pgm)
    plan = read(tmp_path, "map.pgm")
    assert (plan.free.tolist(), plan.cell_size, plan.origin) == (FREE, 0.05, (-1, 2, 0))


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA"])
def test_every_form_of_png_gives_the_same_floor(tmp_path, mode):
    Image.fromarray(GREY).convert(mode).save(tmp_path / "map.png")
    assert read(tmp_path, "map.png").free.tolist() == FREE


def test_colours_are_averaged_and_transparent_cells_are_unknown(tmp_path):
    pixels = [[(255, 255, 255, 255), (255, 255, 255, 0), (255, 255, 0, 255), (255, 150, 255, 255)]]
    Image.fromarray(np.array(pixels, np.uint8)).save(tmp_path / "map.png")
    assert read(tmp_path, "map.png").free.tolist() == [[True, False, False, True]]


@pytest.mark.parametrize("negate", ["1", "true"])
def test_negate_swaps_black_and_white(tmp_path, negate):
    Image.fromarray(255 - GREY).save(tmp_path / "map.png")
    assert read(tmp_path, "map.png", negate).free.tolist() == FREE


def test_the_threshold_and_the_raw_mode_decide_what_is_free(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "map.png")
    assert read(tmp_path, "map.png", text=YAML.replace("0.196", "0.62")).free.tolist() == [[True] * 3, FREE[1]]
    assert read(tmp_path, "map.png", text=YAML + "mode: raw\n").free.tolist() == [[False] * 3, [False, True, False]]


@pytest.mark.parametrize("ending", ["pgm", "png", "rgba.png", "16.png", "bmp", "jpg"])
@pytest.mark.parametrize("mode", ["trinary", "Trinary", "SCALE"])
@pytest.mark.parametrize("negate", [0, 1])
def test_the_unknown_grey_is_never_floor(tmp_path, ending, mode, negate):
    grey = np.kron([[254, 0, 205]], np.ones((8, 8))).astype(np.uint8)
    grey = 255 - grey if negate else grey
    image = Image.fromarray(grey.astype(np.uint16) * 257 if ending == "16.png" else grey)
    (image.convert("RGBA") if ending == "rgba.png" else image).save(tmp_path / f"map.{ending}")
    for threshold in ("0.196", "0.25", "0.6"):
        plan = read(tmp_path, f"map.{ending}", negate, YAML.replace("0.196", threshold) + f"mode: {mode}\n")
        assert plan.free.tolist() == [[True] * 8 + [False] * 16] * 8


def test_only_the_trinary_mode_averages_the_alpha_in(tmp_path):
    pixels = [[(255, 254), (255, 128), (255, 20), (205, 254), (200, 255)]]
    Image.fromarray(np.array(pixels, np.uint8)).save(tmp_path / "map.png")
    assert read(tmp_path, "map.png").free.tolist() == [[True, True, False, False, False]]
    assert not read(tmp_path, "map.png", text=YAML + "mode: scale\n").free.any()


@pytest.mark.parametrize(
    "image",
    [
        "/home/robot/maps/map.png",
        r"C:\Users\Ann\maps\Map.PNG",
        r"\\server\share\map.png",
        "~/maps/map.png",
        "../maps/map.png",
        "package://nav/maps/map.png",
        r"Images\other.png",
        "/home/robot/images/other.png",
    ],
)
def test_an_image_path_from_another_machine_finds_the_file_here(tmp_path, image):
    (tmp_path / "images").mkdir()
    for name, grey in {"map.png": GREY, "images/other.png": GREY, "other.png": 255 - GREY}.items():
        Image.fromarray(grey).save(tmp_path / name)
    assert read(tmp_path, image).free.tolist() == FREE


def test_the_maps_of_a_folder_that_cannot_be_played_are_named_and_left_out(tmp_path):
    ros_map(tmp_path)
    ros_map(tmp_path, np.ones((20, 20), bool), name="cupboard")
    ros_map(tmp_path, np.zeros((20, 20), bool), name="mask")
    files = {"lost.yaml": YAML.format("gone.pgm", 0), "torn.yaml": "image: [a", "linker.map": "Memory map"}
    files |= {"launch.yaml": "{% if sim %}", "several.yml": "a: 1\n---\nb: 2", "deep.yaml": "[" * 900}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    env = make(maps=tmp_path)
    assert [plan.name for plan in env.plans] == ["house.yaml"]
    assert [line.split()[1] for line in env.left_out] == [
        "cupboard.yaml",
        "linker.map",
        "lost.yaml",
        "mask.yaml",
        "torn.yaml",
    ]
    listed = episode_file(tmp_path, episode("a", (1, 1), (3, 3)), episode("b", (1, 1), (3, 3), scene="lost.glb"))
    env = make(episodes=listed)
    assert (env.ids.tolist(), [line.partition(":")[0] for line in env.left_out]) == (["a"], ["episode b on lost.yaml"])
    (tmp_path / "house.pgm").unlink()
    with pytest.raises(UsageError, match=r"None of the 6 maps .*\n  map cupboard.yaml is left out: .* no room"):
        make(maps=tmp_path)


def test_the_image_is_found_from_a_yaml_file_saved_on_windows(tmp_path):
    for folder in ("images", "maps"):
        (tmp_path / folder).mkdir()
    Image.fromarray(GREY).save(tmp_path / "images" / "my map.png")
    text = "\ufeff" + YAML.replace("\n", "\r\n").replace("0.05", "5e-2")
    for image in ("../images/my map.png", tmp_path / "images" / "my map.png"):
        assert read(tmp_path / "maps", image, text=text).free.tolist() == FREE


@pytest.mark.parametrize("text", [GRID, "\ufeff" + GRID.replace("\n", "\r\n") + "\r\n", GRID.strip()])
def test_a_movingai_map_is_read_with_any_line_ends(tmp_path, text):
    (tmp_path / "a.map").write_bytes(text.encode())
    plan = read_map(tmp_path / "a.map", 0.25)
    assert (plan.free.tolist(), plan.cell_size) == ([[True, False, False, True], [True, True, False, False]], 0.25)


def test_a_folder_gives_its_maps_and_not_its_other_files(tmp_path):
    ros = ros_map(tmp_path / "floor1")
    (tmp_path / "a.map").write_text(GRID)
    (tmp_path / "a.map.scen").write_text("version 1\n")
    (tmp_path / "costmap.yaml").write_text("inflation_radius: !degrees 0.5\n")
    assert find_maps(tmp_path) == [tmp_path / "a.map", ros]


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"a.yaml": YAML.format("gone.pgm", 0)}, "gone.pgm as the image of a.yaml: No such file"),
        ({"a.yaml": YAML.format("a.pgm", 0), "a.pgm": "P5\n9 9\n255\nshort"}, "a.pgm as the image"),
        ({"a.yaml": YAML.format("a.pgm", 0), "a.pgm": "P5\n9000 9000\n255\n"}, "limit is 67,108,864"),
        ({"a.yaml": YAML.format("a.pgm", 0), "a.pgm": "P5\n90000 90000\n255\n"}, "67,108,864 cells, the limit"),
        ({"a.yaml": YAML.format("a.pgm", 0), "a.pgm": "P2\n1 1\n255\n0\n"}, "no free cell"),
        ({"a.yaml": "image: a.pgm\nresolution: -1\n"}, "resolution=-1"),
        ({"a.yaml": "image: a.pgm\n"}, "resolution: Field required"),
        ({"a.yaml": "image: [a\n"}, "a.yaml as a ROS map"),
        ({"a.yaml": "image: &a [*a]\n"}, "lies inside"),
        ({"a.yaml": YAML.format("a.pgm", 0), "a.pgm": "%!PS-Adobe-3.0 EPSF-3.0\n"}, "is no PGM"),
        ({"a.map": GRID.replace("height 2", "height 3")}, "height 3, but it has 2 rows"),
        ({"a.map": GRID.replace("SWO.", "SWO")}, "row 2 has 3 cells"),
        ({"a.map": GRID.replace("SWO.", "SW#.")}, "row 2 has '#'"),
        ({"a.map": "type octile\nheight 99999\nwidth 99999\nmap\n"}, "the limit"),
        ({"a.map": ""}, "should start with"),
        ({"notes.txt": ""}, "holds no maps"),
    ],
)
def test_a_bad_map_is_refused_with_the_reason(tmp_path, files, reason):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=reason):
        make(maps=tmp_path)


@pytest.mark.parametrize(
    ("shape", "cell", "reason"),
    [
        ((3, 200), 0.05, "no room for an agent of radius 0.1"),
        ((30, 30), 0.05, "no room for an episode"),
        ((100, 100), 10, "spans 1,020 x 1,020 m, and the limit is 300,000 square metres"),
    ],
)
def test_a_map_too_small_or_too_large_to_walk_is_refused(tmp_path, shape, cell, reason):
    with pytest.raises(UsageError, match=reason):
        make(maps=ros_map(tmp_path, np.ones(shape, bool), cell))
