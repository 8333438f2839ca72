"""The triangles of a GLB, OBJ, PLY or DAE file. Only its own bytes are read: no texture, material or linked file."""

import io
import json
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.errors import UsageError, import_extra
from surefoot.tasks.pointnav.maps import reading
from surefoot.tasks.pointnav3d.meshes import polygons
from surefoot.tasks.pointnav3d.meshes.dae import read_dae
from surefoot.tasks.pointnav3d.meshes.mesh import Mesh, require_all, require_few

MAX_FILE_BYTES = 1_000_000_000
GL_TRIANGLES, GL_TRIANGLE_STRIP, GL_TRIANGLE_FAN = 4, 5, 6
UNREAD_EXTENSIONS = (
    "KHR_draco_mesh_compression",
    "EXT_meshopt_compression",
    "KHR_meshopt_compression",
    "EXT_mesh_gpu_instancing",
)


def read_bytes(path: Path) -> bytes:
    with reading(path, "a mesh"):
        if path.suffix.lower() not in _READERS:
            raise UsageError("it should be a GLB, OBJ, PLY or DAE file.")
        if path.exists() and not path.is_file():
            raise UsageError("it is not a plain file.")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"it is over {MAX_FILE_BYTES // 10**6:,} MB, the limit. Export it without its textures.")
        data = path.read_bytes()
        if data.startswith(b"version https://git-lfs"):
            raise UsageError("it is only a pointer of Git LFS. Fetch the mesh with `git lfs pull`.")
        if not data:
            raise UsageError("it is empty.")
        return data


def read_mesh(path: Path, data: bytes) -> Mesh:
    """`data` are the bytes of the file at `path`."""
    import_extra("trimesh", "meshes")
    if path.suffix.lower() == ".dae":
        import_extra("collada", "meshes")
    with reading(path, "a mesh"), np.errstate(all="ignore"):  # Corners that are not finite are reported later.
        try:
            mesh = _READERS[path.suffix.lower()](data)
        except (UsageError, RecursionError, MemoryError):
            raise
        except Exception as error:  # The parsers raise whatever a damaged file leads them to.
            raise UsageError(
                f"it is damaged or cut short ({type(error).__name__}: {error}). Export it again."
            ) from None
        if not len(mesh.triangles):
            raise UsageError("it has no faces, as a point cloud has none. Make a surface of it first, as MeshLab can.")
        return mesh


def _load(data: bytes, kind: str, at_least: int) -> np.ndarray:
    """Every instance in its place. The file is known to have `at_least` so many faces."""
    import trimesh

    scene = trimesh.load_scene(io.BytesIO(data), kind, process=False, skip_materials=True, fix_texture=False)
    parts = [np.empty((0, 3, 3))]
    for node in scene.graph.nodes_geometry:
        matrix, name = scene.graph[node]
        if isinstance(part := scene.geometry.get(name), trimesh.Trimesh) and len(part.faces):
            parts.append((np.asarray(part.vertices) @ matrix[:3, :3].T + matrix[:3, 3])[np.asarray(part.faces)])
    triangles = np.concatenate(parts)
    require_all(len(triangles), at_least)
    return triangles


def _read_glb(data: bytes) -> Mesh:
    if not data.startswith(b"glTF\x02"):
        raise UsageError("it does not start as a GLB file of glTF 2 does.")
    header = json.loads(data[20 : 20 + struct.unpack_from("<I", data, 12)[0]])
    if unread := [name for name in UNREAD_EXTENSIONS if name in header.get("extensionsUsed", ())]:
        raise UsageError(f"it uses {unread[0]}, which surefoot does not read. Export it without.")
    if any(not buffer.get("uri", "data:").startswith("data:") for buffer in header.get("buffers", ())):
        raise UsageError("it keeps its geometry in another file. Export it as a single GLB.")
    accessors = header.get("accessors", [])
    require_few(max((accessor["count"] for accessor in accessors), default=0) // 3)

    def triangles_in(primitive: dict[str, Any]) -> int:
        positions, mode = primitive["attributes"]["POSITION"], primitive.get("mode", GL_TRIANGLES)
        if accessors[positions].get("normalized") or "sparse" in accessors[positions] or mode == GL_TRIANGLE_FAN:
            raise UsageError("it has normalised or sparse positions, or triangle fans. Export it with plain triangles.")
        corners = accessors[primitive.get("indices", positions)]["count"]
        return {GL_TRIANGLES: corners // 3, GL_TRIANGLE_STRIP: corners - 2}.get(mode, 0)

    sizes = [(sum(map(triangles_in, mesh["primitives"])), len(mesh["primitives"])) for mesh in header.get("meshes", ())]
    placed = [sizes[node["mesh"]] for node in header.get("nodes", ()) if "mesh" in node]
    require_few(sum(triangles for triangles, _ in placed), sum(parts for _, parts in placed))
    return Mesh(_load(data, "glb", 0))


def _read_obj(data: bytes) -> Mesh:
    """trimesh misreads indices that count back from the latest vertex, and fills in the notches of polygons."""
    text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", "replace")
    text = re.sub(r"\\[ \t]*\n", " ", text.replace("\r\n", "\n").replace("\r", "\n")).replace("\t", " ")
    require_few(text.count("\nf "))
    # Only the shape: a vertex without its colour, and a corner without its texture and its normal.
    text = "\n".join(re.findall(r"^ *(v +\S+ +\S+ +[^\s#]+|[vf] [^#\n]*)", text, re.MULTILINE))
    text = re.sub(r"/\S*", "", text)
    if re.search(r"^f(?! +\d+ +\d+ +\d+ *$)|^v(?! +\S+ +\S+ +\S)", text, re.MULTILINE):
        triangles = polygons.triangulate(*polygons.of_obj(text))
        require_few(len(triangles))
        return Mesh(triangles)
    return Mesh(_load(text.encode(), "obj", text.count("\nf ")))


def _read_ply(data: bytes) -> Mesh:
    """trimesh cannot read a binary file that mixes triangles and quads, as Blender writes them."""
    file = polygons.Ply(data)
    require_few(file.faces)
    if not file.faces:
        return Mesh(np.empty((0, 3, 3)))
    if file.has_only_triangles():
        return Mesh(_load(file.without_comments(), "ply", file.faces))
    triangles = polygons.triangulate(*file.read())
    require_few(len(triangles))
    return Mesh(triangles)


_READERS = {".glb": _read_glb, ".dae": read_dae, ".obj": _read_obj, ".ply": _read_ply}
