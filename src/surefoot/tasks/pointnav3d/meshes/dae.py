"""COLLADA files, by pycollada itself. trimesh, which builds on it, would fill in the notches of polygons."""

import functools
import io
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from surefoot.errors import UsageError
from surefoot.tasks.pointnav3d.meshes import polygons
from surefoot.tasks.pointnav3d.meshes.mesh import Mesh, require_all, require_few

FACES = ("triangles", "polylist", "polygons", "tristrips", "trifans")
INSTANCES = ("instance_node", "instance_geometry", "instance_visual_scene")
NUMBERS = ("float_array", "matrix", "translate", "rotate", "scale")
LOOKS = ("bind_material", "instance_camera", "instance_light", "library_effects", "library_images", "library_materials")
UP_AXES = {"X_UP": "x", "Y_UP": "y", "Z_UP": "z"}


def read_dae(data: bytes) -> Mesh:
    import collada

    root = ElementTree.fromstring(data)
    faces, parts = _count(root)
    require_few(faces, parts)
    _keep_the_shape(root)
    document = collada.Collada(io.BytesIO(ElementTree.tostring(root)), ignore=[collada.DaeError])
    found = [part for node in document.scene.nodes for part in _parts(node, np.eye(4))]
    triangles = np.concatenate([np.empty((0, 3, 3)), *found])
    require_all(len(triangles), faces)
    require_few(len(triangles))
    unit = root.find("{*}asset/{*}unit")
    metres = 1.0 if unit is None else float(unit.get("meter", "1").replace(",", "."))
    if not 0 < metres < np.inf:
        raise UsageError(f"its unit is {metres} m.")
    return Mesh(triangles, metres, UP_AXES.get(root.findtext("{*}asset/{*}up_axis", "").strip()))


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _count(root: Element) -> tuple[int, int]:
    """The faces and the placed meshes of the scene, without placing them."""
    by_link = {f"#{element.get('id')}": element for element in root.iter() if element.get("id")}

    @functools.cache
    def count(element: Element) -> tuple[int, int]:
        tag, children = _tag(element), list(element)
        if tag in FACES:
            return int(element.get("count", 0)), 1
        if tag == "instance_controller":
            raise UsageError("it has a skinned or a morphed mesh. Export it without animation.")
        if tag in INSTANCES:
            if (link := element.get("url", "")) not in by_link:
                raise UsageError(f"it places {link}, which it does not hold. Export it as a single file.")
            children = [by_link[link]]
        counts = [count(child) for child in children]
        return sum(faces for faces, _ in counts), sum(parts for _, parts in counts) + (tag == "instance_node")

    if (scene := root.find("{*}scene")) is None:
        raise UsageError("it is not a COLLADA file with a scene.")
    return count(scene)


def _keep_the_shape(root: Element) -> None:
    """pycollada drops a mesh whose material is broken, or whose numbers have the comma of its exporter's locale."""
    for element in list(root.iter()):
        element[:] = [child for child in element if _tag(child) not in LOOKS]
        if _tag(element) in NUMBERS and element.text:
            element.text = element.text.replace(",", ".")


def _parts(node: Any, matrix: np.ndarray) -> Iterator[np.ndarray]:
    """The triangles [T, 3, 3] of each primitive under a node of pycollada's."""
    for child in getattr(node, "children", ()):
        yield from _parts(child, matrix @ node.matrix)
    for primitive in node.geometry.primitives if hasattr(node, "geometry") else ():
        if primitive.vertex is None or not len(primitive):
            continue
        vertices = primitive.vertex.astype(float) @ matrix[:3, :3].T + matrix[:3, 3]
        if hasattr(primitive, "vcounts"):
            yield polygons.triangulate(vertices, np.split(primitive.vertex_index, np.cumsum(primitive.vcounts)[:-1]))
        elif primitive.vertex_index.shape[1] == 3:  # Not lines.
            yield vertices[primitive.vertex_index]
