"""The triangles of a GLB, OBJ, PLY or DAE file. Only its own bytes are read: no texture, material or linked file."""

import functools
import io
import json
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from surefoot.errors import UsageError, import_extra
from surefoot.tasks.pointnav.maps import reading
from surefoot.tasks.pointnav3d.meshes import polygons

MAX_FILE_BYTES = 1_000_000_000
MAX_TRIANGLES = 10_000_000
MAX_PARTS = 200_000
"""Placed meshes. A few nested instances can make any number of them."""
GL_TRIANGLES, GL_TRIANGLE_STRIP, GL_TRIANGLE_FAN = 4, 5, 6
UNREAD_EXTENSIONS = (
    "KHR_draco_mesh_compression",
    "EXT_meshopt_compression",
    "KHR_meshopt_compression",
    "EXT_mesh_gpu_instancing",
)


class Mesh(NamedTuple):
    triangles: np.ndarray
    """[T, 3, 3] float64, in the file's own axes and units."""
    metres: float = 1.0
    """In one of its units."""
    up: str | None = None
    """The up axis, if the file states it."""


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
    with reading(path, "a mesh"):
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


def _require_few(triangles: int, parts: int = 1) -> None:
    if triangles > MAX_TRIANGLES:
        raise UsageError(f"it has {triangles:,} triangles, and the limit is {MAX_TRIANGLES:,}. Decimate it.")
    if parts > MAX_PARTS:
        raise UsageError(f"it places {parts:,} meshes, and the limit is {MAX_PARTS:,}. Join them.")


def _require_all(triangles: int, faces: int) -> None:
    """The libraries pass over broken parts in silence."""
    if triangles < faces:
        raise UsageError(f"only {triangles:,} of its {faces:,} faces can be read. Export it again, as triangles.")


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
    _require_all(len(triangles), at_least)
    return triangles


def _read_glb(data: bytes) -> Mesh:
    if not data.startswith(b"glTF"):
        raise UsageError("it does not start as a GLB file does.")
    header = json.loads(data[20 : 20 + struct.unpack_from("<I", data, 12)[0]])
    if unread := [name for name in UNREAD_EXTENSIONS if name in header.get("extensionsUsed", ())]:
        raise UsageError(f"it uses {unread[0]}, which surefoot does not read. Export it without.")
    if any(not buffer.get("uri", "data:").startswith("data:") for buffer in header.get("buffers", ())):
        raise UsageError("it keeps its geometry in another file. Export it as a single GLB.")
    accessors = header.get("accessors", [])
    _require_few(max((accessor["count"] for accessor in accessors), default=0) // 3)

    def triangles_in(primitive: dict[str, Any]) -> int:
        positions, mode = primitive["attributes"]["POSITION"], primitive.get("mode", GL_TRIANGLES)
        if accessors[positions].get("normalized") or "sparse" in accessors[positions] or mode == GL_TRIANGLE_FAN:
            raise UsageError("it has normalised or sparse positions, or triangle fans. Export it with plain triangles.")
        corners = accessors[primitive.get("indices", positions)]["count"]
        return {GL_TRIANGLES: corners // 3, GL_TRIANGLE_STRIP: corners - 2}.get(mode, 0)

    sizes = [(sum(map(triangles_in, mesh["primitives"])), len(mesh["primitives"])) for mesh in header.get("meshes", ())]
    placed = [sizes[node["mesh"]] for node in header.get("nodes", ()) if "mesh" in node]
    _require_few(sum(triangles for triangles, _ in placed), sum(parts for _, parts in placed))
    return Mesh(_load(data, "glb", 0))


def _read_dae(data: bytes) -> Mesh:
    """By pycollada itself, since trimesh, which builds on it, fills in the notches of polygons."""
    import collada

    root = ElementTree.fromstring(data)
    by_link = {f"#{element.get('id')}": element for element in root.iter() if element.get("id")}

    @functools.cache
    def count(element: ElementTree.Element) -> tuple[int, int]:
        """The faces and the placed meshes under an element."""
        tag = element.tag.rpartition("}")[2]
        if tag in ("triangles", "polylist", "polygons", "tristrips", "trifans"):
            return int(element.get("count", 0)), 1
        children = list(element)
        if tag in ("instance_node", "instance_geometry", "instance_visual_scene"):
            if (link := element.get("url", "")) not in by_link:
                raise UsageError(f"it places {link}, which it does not hold. Export it as a single file.")
            children = [by_link[link]]
        counts = [count(child) for child in children]
        return sum(faces for faces, _ in counts), sum(parts for _, parts in counts) + (tag == "instance_node")

    if (scene := root.find("{*}scene")) is None:
        raise UsageError("it is not a COLLADA file with a scene.")
    faces, parts = count(scene)
    _require_few(faces, parts)
    unit = root.find("{*}asset/{*}unit")
    metres = 1.0 if unit is None else float(unit.get("meter", "1").replace(",", "."))  # Some write the locale's comma.
    if not 0 < metres < np.inf:
        raise UsageError(f"its unit is {metres} m.")
    up = {"X_UP": "x", "Y_UP": "y", "Z_UP": "z"}.get(root.findtext("{*}asset/{*}up_axis", "").strip())
    document = collada.Collada(io.BytesIO(data), ignore=[collada.DaeError])  # Such as a material that is missing.
    found = [part for node in document.scene.nodes for part in _dae_parts(node, np.eye(4))]
    triangles = np.concatenate([np.empty((0, 3, 3)), *found])
    _require_all(len(triangles), faces)
    _require_few(len(triangles))
    return Mesh(triangles, metres, up)


def _dae_parts(node: Any, matrix: np.ndarray) -> Iterator[np.ndarray]:
    """The triangles [T, 3, 3] of each primitive under a node of pycollada's."""
    for child in getattr(node, "children", ()):
        yield from _dae_parts(child, matrix @ node.matrix)
    for primitive in node.geometry.primitives if hasattr(node, "geometry") else ():
        if primitive.vertex is None or not len(primitive):
            continue
        vertices = primitive.vertex.astype(float) @ matrix[:3, :3].T + matrix[:3, 3]
        if hasattr(primitive, "vcounts"):
            yield polygons.triangulate(vertices, np.split(primitive.vertex_index, np.cumsum(primitive.vcounts)[:-1]))
        elif primitive.vertex_index.shape[1] == 3:  # Not lines.
            yield vertices[primitive.vertex_index]


def _read_obj(data: bytes) -> Mesh:
    """trimesh misreads indices that count back from the latest vertex, and fills in the notches of polygons."""
    text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", "replace")
    text = re.sub(r"\\[ \t]*\n", " ", text.replace("\r\n", "\n").replace("\r", "\n")).replace("\t", " ")
    _require_few(text.count("\nf "))
    # Only the shape: a vertex without its colour, and a corner without its texture and its normal.
    text = "\n".join(re.findall(r"^ *(v +\S+ +\S+ +[^\s#]+|[vf] [^#\n]*)", text, re.MULTILINE))
    text = re.sub(r"/\S*", "", text)
    if re.search(r"^f(?! +\d+ +\d+ +\d+ *$)|^v(?! +\S+ +\S+ +\S)", text, re.MULTILINE):
        triangles = polygons.triangulate(*polygons.of_obj(text))
        _require_few(len(triangles))
        return Mesh(triangles)
    return Mesh(_load(text.encode(), "obj", text.count("\nf ")))


def _read_ply(data: bytes) -> Mesh:
    """trimesh cannot read a binary file that mixes triangles and quads, as Blender writes them."""
    file = polygons.Ply(data)
    _require_few(file.faces)
    if not file.faces:
        return Mesh(np.empty((0, 3, 3)))
    if file.has_only_triangles():
        return Mesh(_load(data, "ply", file.faces))
    triangles = polygons.triangulate(*file.read())
    _require_few(len(triangles))
    return Mesh(triangles)


_READERS = {".glb": _read_glb, ".dae": _read_dae, ".obj": _read_obj, ".ply": _read_ply}
