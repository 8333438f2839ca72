"""The depth camera's speed beside Embree's, and how loading grows with the mesh. All times are processor time.

python benchmarks/pointnav3d.py camera MESH ...
python benchmarks/pointnav3d.py loading MESH
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from surefoot.envs.batch import Setup
from surefoot.tasks.pointnav3d import camera, rules
from surefoot.tasks.pointnav3d.env import PointNav3D
from surefoot.tasks.pointnav3d.options import PointNav3DOptions

PIXELS, POSES, ROUNDS = 64, 256, 3


def make(num_envs=1, **options):
    return PointNav3D(PointNav3DOptions(**options), Setup(num_envs, evaluation=True))


def timed(work):
    began = time.process_time()
    result = work()
    return time.process_time() - began, result


def rays(env):
    """The origin and the direction [poses * pixels, 3] of each pixel. A direction goes 1 m along the optical axis."""
    offsets = (np.arange(PIXELS) + 0.5) / PIXELS * 2 - 1
    right, down = (grid.ravel() for grid in np.meshgrid(offsets, offsets))
    cos, sin = np.cos(env.s.pose[:, 2:]), np.sin(env.s.pose[:, 2:])
    directions = np.stack([cos + right * sin, sin - right * cos, np.tile(-down, (POSES, 1))], -1)
    eyes = np.column_stack([env.s.pose[:, :2], [rules.feet(env.s, e) + 1.25 for e in range(POSES)]])
    return np.repeat(eyes, PIXELS**2, 0).astype(np.float32), directions.reshape(-1, 3).astype(np.float32)


def compare(mesh):
    """Embree gets its rays made beforehand, all in one call, and gives only their lengths."""
    from embreex import mesh_construction, rtcore_scene

    env = make(POSES, scenes=mesh, add_floor=True, resolution=PIXELS, max_depth=1000, field_megabytes=200)
    env.reset()
    embree = rtcore_scene.EmbreeScene()
    mesh_construction.TriangleMesh(embree, env.s.triangles)
    origins, directions = rays(env)

    def draw():
        env.launch((camera.draw,))

    def cast():
        return embree.run(origins, directions, query="DISTANCE")

    draw()
    embree.run(origins[:1], directions[:1])
    rounds = [(timed(draw)[0], *timed(cast)) for _ in range(ROUNDS)]
    ours, theirs = (POSES / min(seconds[index] for seconds in rounds) for index in range(2))
    lengths = rounds[0][2]
    agreeing = np.abs(env.s.depth.ravel() * 1000 - np.where(lengths < 1e30, lengths, 0)) <= 0.01
    print(
        f"| {Path(mesh).name} | {len(env.s.triangles):,} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.1f} "
        f"| {agreeing.mean():.4%} |"
    )


def load_once(file):
    """In a process of its own, after a small scene has loaded the kernels and the libraries."""
    import trimesh

    make(eval_buildings=1)
    trimesh.creation.box().export(file_type="glb")
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds, env = timed(lambda: make(scenes=file, add_floor=True))
    peak = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1000
    kept = sum(array.nbytes for array in env.s) / 1e6
    again = timed(lambda: make(scenes=file, add_floor=True))[0]
    print(json.dumps([len(env.s.triangles), seconds, again, peak, kept]))


def loading(mesh):
    """The same building, with each triangle cut into ten, and then into a hundred."""
    import trimesh

    triangles = trimesh.load_mesh(mesh, process=False).triangles
    print("| triangles | first load, s | from the cache, s | peak, MB | kept, MB |")
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(3):
            file, corners = Path(folder, "scene.glb"), triangles.reshape(-1, 3)
            trimesh.Trimesh(corners, np.arange(len(corners)).reshape(-1, 3), process=False).export(file)
            command = [sys.executable, __file__, "load-once", str(file)]
            output = subprocess.check_output(command, env=os.environ | {"XDG_CACHE_HOME": folder})
            print("| {:,} | {:.1f} | {:.1f} | {:.0f} | {:.0f} |".format(*json.loads(output)), flush=True)
            triangles = in_ten(triangles)


def in_ten(triangles):
    """Each is cut into four at the middles of its edges, and the three at its corners into three at their centres."""
    middles = (triangles + np.roll(triangles, -1, 1)) / 2
    corners = np.stack([triangles, middles, np.roll(middles, 1, 1)], 2).reshape(-1, 3, 3)
    centres = np.broadcast_to(corners.mean(1, keepdims=True), corners.shape)
    return np.concatenate([middles, np.stack([corners, np.roll(corners, -1, 1), centres], 2).reshape(-1, 3, 3)])


def cameras(*meshes):
    print("| mesh | triangles | frames a second | embreex | ratio | pixels within 1 cm |")
    for mesh in meshes:
        compare(mesh)


if __name__ == "__main__":
    parts = {"camera": cameras, "loading": loading, "load-once": load_once}
    if len(sys.argv) < 3 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    parts[sys.argv[1]](*sys.argv[2:])
