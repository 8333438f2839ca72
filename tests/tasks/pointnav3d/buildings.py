"""Small buildings, and writers for each format that owe nothing to trimesh. Buildings are in metres, with z up."""

import json
import math
import struct
from pathlib import Path

import numpy as np
import pytest

from surefoot.envs.batch import Setup
from surefoot.tasks.pointnav3d.env import PointNav3D
from surefoot.tasks.pointnav3d.meshes.files import find_stages
from surefoot.tasks.pointnav3d.meshes.opening import open_scene
from surefoot.tasks.pointnav3d.options import PointNav3DOptions

SHARED_MESHES = Path(__file__).parents[4] / "shared" / "data" / "meshes"
needs_shared_meshes = pytest.mark.skipif(not SHARED_MESHES.exists(), reason="no meshes at ../shared/data/meshes")
SIDES = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]


def box(x, y, z):
    """[6, 4, 3] the quads of a box between two values on each axis."""
    return np.array([(a, b, c) for a in x for b in y for c in z], float)[np.array(SIDES)]


def joined(*parts):
    return np.concatenate(parts)


def walls(z=(0, 2.6)):
    """Around 12 x 6 m. One at x = 4 ends at y = 4, and one at x = 9 seals off a room."""
    outer = [box((0, 12), y, z) for y in ((-0.2, 0), (6, 6.2))] + [
        box(x, (-0.2, 6.2), z) for x in ((-0.2, 0), (12, 12.2))
    ]
    return joined(*outer, box((4.01, 4.19), (0, 3.99), z), box((9.01, 9.19), (0, 6), z))


def house(*furniture):
    return joined(box((-0.2, 12.2), (-0.2, 6.2), (-0.1, 0)), walls(), *furniture)


def two_storeys(rise=0.175):
    """10 x 6 m, under a flat roof. Stairs climb along y = 0..1 from x = 3 to x = 7.48."""
    top = 16 * rise
    stairs = [box((3 + 0.28 * i, 3.28 + 0.28 * i), (0, 1), (0, rise * (i + 1))) for i in range(16)]
    slabs = [box(x, y, (top - 0.2, top)) for x, y in [((0, 10), (1, 6)), ((0, 3), (0, 1)), ((7.48, 10), (0, 1))]]
    return joined(box((0, 10), (0, 6), (0, 2 * top)), *stairs, *slabs)


def triangles(quads):
    return quads[:, [(0, 1, 2), (0, 2, 3)]].reshape(-1, 3, 3)


def y_up(faces):
    return faces[..., [0, 2, 1]] * (1, 1, -1)


def write_obj(path, faces, *, relative=False, newline="\n", prefix=""):
    lines = [prefix + "# Exported", "mtllib gone.mtl", "vt 0 0", "vn 0 0 1"]
    first = 1
    for number, face in enumerate(faces):
        lines += [f"o part{number}", f"usemtl paint{number % 2}", *(f"v  {x:.6f} {y:.6f} {z:.6f}" for x, y, z in face)]
        corners = range(-len(face), 0) if relative else range(first, first + len(face))
        lines.append("f " + " ".join(f"{corner}/1/1" for corner in corners) + " ")
        first += len(face)
    path.write_bytes(newline.join(lines).encode())
    return path


def write_ply(path, faces, kind="binary_little_endian", *, points_only=False):
    vertices, order = np.concatenate(list(faces)), {"ascii": "", "binary_big_endian": ">"}.get(kind, "<")
    header = ["ply", f"format {kind} 1.0", "comment TextureFile küche.png", f"element vertex {len(vertices)}"]
    header += [*(f"property double {axis}" for axis in "xyz"), "property uchar red"]
    rows, first = [("dddB", (*vertex, 7)) for vertex in vertices.tolist()], 0
    if not points_only:
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
        for face in faces:
            rows.append(("B" + "i" * len(face), (len(face), *range(first, first := first + len(face)))))
    body = [
        struct.pack(order + code, *row) if order else " ".join(map(str, row)).encode() + b"\n" for code, row in rows
    ]
    path.write_bytes("\n".join([*header, "end_header\n"]).encode("cp1252") + b"".join(body))
    return path


def write_glb(path, *meshes, nodes=None, **more):
    """`meshes` are triangles. The last of the `nodes` is the root."""
    arrays = [mesh.reshape(-1, 3).astype("<f4") for mesh in meshes]
    data, ends = b"".join(array.tobytes() for array in arrays), np.cumsum([array.nbytes for array in arrays]).tolist()
    nodes = nodes or [{"mesh": 0}]
    header = {
        "asset": {"version": "2.0"},
        "scene": 0,
        "scenes": [{"nodes": [len(nodes) - 1]}],
        "nodes": nodes,
        "meshes": [{"primitives": [{"attributes": {"POSITION": i}, "material": 0}]} for i in range(len(arrays))],
        "materials": [{"pbrMetallicRoughness": {"baseColorTexture": {"index": 0}}}],
        "textures": [{"source": 0}],
        "images": [{"uri": "gone.png"}],
        "accessors": [
            {"bufferView": i, "componentType": 5126, "count": len(a), "type": "VEC3"} for i, a in enumerate(arrays)
        ],
        "bufferViews": [
            {"buffer": 0, "byteOffset": end - a.nbytes, "byteLength": a.nbytes}
            for a, end in zip(arrays, ends, strict=True)
        ],
        "buffers": [{"byteLength": len(data)}],
    }
    text = json.dumps(header | more).encode()
    text += b" " * (-len(text) % 4)
    chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(data), b"BIN\0") + data
    path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)
    return path


def write_dae(path, faces, *, metres=1, up="Z_UP", nodes='<node><instance_geometry url="#shape"/></node>', library=""):
    vertices = np.concatenate(list(faces))
    path.write_text(f"""<?xml version="1.0" encoding="utf-8"?>
<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
<asset><unit meter="{metres}" name="unit"/><up_axis>{up}</up_axis></asset>
<library_images><image id="paint"><init_from>gone.png</init_from></image></library_images>
<library_geometries><geometry id="shape"><mesh>
<source id="points"><float_array id="numbers" count="{vertices.size}">
{" ".join(map(str, vertices.ravel()))}</float_array>
<technique_common><accessor source="#numbers" count="{len(vertices)}" stride="3">
<param name="X" type="float"/><param name="Y" type="float"/><param name="Z" type="float"/></accessor></technique_common>
</source><vertices id="corners"><input semantic="POSITION" source="#points"/></vertices>
<polylist count="{len(faces)}"><input semantic="VERTEX" source="#corners" offset="0"/>
<vcount>{" ".join(str(len(face)) for face in faces)}</vcount>
<p>{" ".join(map(str, range(len(vertices))))}</p></polylist>
</mesh></geometry></library_geometries><library_nodes>{library}</library_nodes>
<library_visual_scenes><visual_scene id="all">{nodes}</visual_scene></library_visual_scenes>
<scene><instance_visual_scene url="#all"/></scene></COLLADA>""")
    return path


def opened(path, **options):
    (stage,) = find_stages(path).values()
    return open_scene(stage, PointNav3DOptions(scenes=path, **options))


def episode(name, start, goal, degrees=0.0, scene="data/scene_datasets/test/house.glb"):
    """Points are our (x, y, z), and `degrees` is the heading from the x axis."""
    yaw = math.radians(degrees - 90)
    return {
        "episode_id": name,
        "scene_id": scene,
        "start_position": y_up(np.array(start, float)).tolist(),
        "start_rotation": [0, math.sin(yaw / 2), 0, math.cos(yaw / 2)],
        "goals": [{"position": y_up(np.array(goal, float)).tolist(), "radius": None}],
    }


def make(num_envs=1, seed=0, evaluation=True, **options):
    """With the preset's phases, which are then compiled only once."""
    options = PointNav3DOptions(**{"ranges": True, "trail": True, "resolution": 32} | options)
    env = PointNav3D(options, Setup(num_envs, seed, evaluation=evaluation))
    env.reset()
    return env


def in_building(folder, quads, *episodes, **options):
    write_glb(folder / "house.glb", triangles(quads))
    (folder / "val.json").write_text(json.dumps({"episodes": episodes}))
    return make(episodes=folder / "val.json", **options)


def place(env, index=0):
    """Where an agent stands, in the building's own frame."""
    scene = env.scenes[env.setting[env.s.episode[index], 0]]
    return np.append(env.s.pose[index, :2], scene.ground.height[env.s.node[index]]) + scene.origin


def follow(env):
    """Each env's success and SPL in its first episode, with the scripted player."""
    scores = np.full((env.num_envs, 2), np.nan)
    while (waiting := np.isnan(scores[:, 0])).any():
        env.play_scripted(env.groups[0])
        env.step()
        ended = waiting & (env.terminated | env.truncated)
        scores[ended] = np.column_stack([env.metrics["success"], env.metrics["spl"]])[ended]
    return scores
