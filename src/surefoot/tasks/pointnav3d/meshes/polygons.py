"""Faces of more than three corners, and the OBJ and PLY files that hold them.

A fan of triangles would close a doorway that is cut out of a wall.
"""

import re
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from surefoot.errors import UsageError

MAX_CONCAVE_CORNERS = 2000
PLY_TYPES = {
    **dict(zip(("char", "uchar", "short", "ushort", "int", "uint", "float", "double"), "bBhHiIfd", strict=True)),
    **dict(zip(("int8", "uint8", "int16", "uint16", "int32", "uint32", "float32", "float64"), "bBhHiIfd", strict=True)),
}
PLY_CORNERS = ("vertex_indices", "vertex_index")

Faces = list[Any]
"""Each is a sequence of indices."""


def triangulate(vertices: np.ndarray, faces: Faces) -> np.ndarray:
    """[T, 3, 3] from `vertices` [V, 3] and the corners of each face."""
    by_size: dict[int, Faces] = {}
    for face in faces:
        by_size.setdefault(len(face), []).append(face)
    parts = [np.empty((0, 3, 3))]
    for size, alike in by_size.items():
        if size < 3:
            continue
        corners = np.array(alike, np.int64)
        if corners.min() < 0 or corners.max() >= len(vertices):
            raise UsageError(f"a face uses a vertex that is not among its {len(vertices):,}. Export it again.")
        outlines = vertices[corners]
        edges = np.roll(outlines, -1, 1) - outlines
        normals = np.cross(outlines - outlines[:, :1], edges).sum(1)
        bends = np.einsum("fck,fk->fc", np.cross(edges, np.roll(edges, -1, 1)), normals)
        is_concave = (bends < -1e-6 * (normals**2).sum(1, keepdims=True)).any(1)
        fan = [(0, corner, corner + 1) for corner in range(1, size - 1)]
        parts.append(outlines[~is_concave][:, fan].reshape(-1, 3, 3))
        parts += map(_clip_ears, outlines[is_concave], normals[is_concave])
    return np.concatenate(parts)


def _clip_ears(outline: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """[corners - 2, 3, 3] Cuts off one corner after another whose triangle holds no other corner (Meisters 1975)."""
    if len(outline) > MAX_CONCAVE_CORNERS:
        raise UsageError(f"a face has over {MAX_CONCAVE_CORNERS:,} corners, the limit. Export it as triangles.")
    axis = int(np.abs(normal).argmax())
    relative = outline - outline[0]
    flat = relative[:, (axis + 1) % 3] + 1j * np.sign(normal[axis]) * relative[:, (axis + 2) % 3]
    left, ears, at, refused = list(range(len(outline))), [], 0, 0
    while len(left) > 2:
        ear = [left[(at + step) % len(left)] for step in (-1, 0, 1)]
        if refused > len(left) or _is_ear(flat[ear], flat[left]):  # An outline that crosses itself may have none.
            ears.append(ear)
            left.remove(ear[1])
            refused = 0
        else:
            at, refused = at + 1, refused + 1
    return outline[np.array(ears)]


def _is_ear(ear: np.ndarray, points: np.ndarray) -> bool:
    """Of an anticlockwise outline, as complex numbers. A cut to a hole passes the ear's own corners a second time."""
    sides = ear[[1, 2, 0]] - ear
    others = points[(points[:, None] != ear).all(1)]
    is_inside = ((sides.conj() * (others[:, None] - ear)).imag >= 0).all(1)
    return bool((sides[0].conjugate() * sides[1]).imag > 0 and not is_inside.any())


def of_obj(text: str) -> tuple[np.ndarray, Faces]:
    """From the `v` and `f` lines alone, without textures or normals."""
    vertices: list[tuple[float, float, float]] = []
    faces: Faces = []
    for kind, *words in map(str.split, text.splitlines()):
        if kind == "v":
            x, y, z = map(float, words)
            vertices.append((x, y, z))
        else:
            faces.append([index - 1 if index >= 0 else len(vertices) + index for index in map(int, words)])
    return np.reshape(vertices, (-1, 3)), faces


class Property(NamedTuple):
    name: str
    code: str
    """As `struct` has it."""
    length_code: str
    """Empty unless it is a list."""


class Ply:
    def __init__(self, data: bytes) -> None:
        if not (header := re.match(rb"ply\s.*?\send_header[ \t]*\r?\n", data[:100_000], re.DOTALL)):
            raise UsageError("it does not start as a PLY file does.")
        self._body = memoryview(data)[header.end() :]
        self._elements: dict[str, tuple[int, list[Property]]] = {}
        properties: list[Property] = []
        lines = filter(None, map(str.split, header[0].decode(errors="replace").split("\n")))
        self._header = [line for line in lines if line[0] not in ("comment", "obj_info")]
        for kind, *words in self._header:
            if kind == "format":
                self._order = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}[words[0]]
            elif kind == "element":
                self._elements[words[0]] = int(words[1]), (properties := [])
            elif kind == "property":
                properties.append(
                    Property(words[-1], PLY_TYPES[words[-2]], PLY_TYPES[words[1]] if words[0] == "list" else "")
                )
        self.faces = self._elements.get("face", (0, []))[0]

    def without_comments(self) -> bytes:
        """They may be in any encoding."""
        return "".join(" ".join(line) + "\n" for line in self._header).encode() + self._body

    def has_only_triangles(self) -> bool:
        """By the length of the body, if each face had three corners and nothing else in a list."""
        rows = self._elements.values()
        codes = [
            (count, "".join(p.length_code + p.code * (3 if p.length_code else 1) for p in row)) for count, row in rows
        ]
        if self._order:
            return len(self._body) == sum(count * struct.calcsize(self._order + code) for count, code in codes)
        return len(bytes(self._body).split()) == sum(count * len(code) for count, code in codes)

    def read(self) -> tuple[np.ndarray, Faces]:
        take, vertices, faces = self._taker(), [], []
        for name, (count, properties) in self._elements.items():
            for _ in range(count if properties else 0):
                row = {p.name: take(p.code, int(take(p.length_code, 1)[0]) if p.length_code else 1) for p in properties}
                if name == "vertex":
                    vertices.append((*row["x"], *row["y"], *row["z"]))
                elif name == "face":
                    faces.append(row[PLY_CORNERS[PLY_CORNERS[0] not in row]])
        return np.array(vertices, float).reshape(-1, 3), faces

    def _taker(self) -> Callable[[str, int], Any]:
        """A function that gives the next so many numbers of a type."""
        words, at = [] if self._order else bytes(self._body).split(), 0

        def from_text(code: str, count: int) -> Any:
            nonlocal at
            at += count
            return [float(words[index]) for index in range(at - count, at)]

        def from_bytes(code: str, count: int) -> Any:
            nonlocal at
            start, at = at, at + count * struct.calcsize(self._order + code)
            return struct.unpack_from(f"{self._order}{count}{code}", self._body, start)

        return from_bytes if self._order else from_text
