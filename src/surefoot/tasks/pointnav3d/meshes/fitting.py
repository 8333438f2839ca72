"""Makes a building of a mesh: in metres, upright, without strays, and with a floor. Or says why that cannot be done."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull

from surefoot.errors import UsageError
from surefoot.tasks.pointnav3d.meshes.files import Direction, StageConfig
from surefoot.tasks.pointnav3d.meshes.mesh import Mesh
from surefoot.tasks.pointnav3d.options import UNITS, PointNav3DOptions
from surefoot.tasks.pointnav3d.scenes.ground import Body
from surefoot.tasks.pointnav3d.scenes.scene import Scene

MIN_SIDE, MAX_SIDE, MAX_THINNEST_SIDE = 3.0, 300.0, 80.0
"""Metres."""
MAX_CELLS = 60_000_000
"""That a scene's triangles may cover, counting every storey."""
STRAY_GAP = 30.0
"""Metres. What is further from the building than this, and than the building is long, is left out."""
MARGIN = 2.0
"""Metres of an endless ground plane that can be walked around the rest."""
MIN_FLOOR_COVER = 0.03
"""The share of a scene's outline that its floors must cover. A model of bare walls has a few ledges too."""
CLEARLY_MORE = 1.25
MIN_STOREY, MAX_STOREY = 2.2, 4.0
"""Metres from the floor to the top of the roof, in a usual building of one storey."""
AXES: dict[str, Direction] = {
    sign + name: tuple((np.eye(3)[axis] * int(sign + "1")).tolist())
    for axis, name in enumerate("xyz")
    for sign in ("", "-")
}


class Attempt(NamedTuple):
    """A mesh that is stood up one way."""

    scene: Scene | None
    refusal: str
    """Why it cannot be played so, or ""."""
    largest_floor: int
    """In nodes. If it has no floor, this is with one laid under it."""


def fit(name: str, mesh: Mesh, config: StageConfig, options: PointNav3DOptions) -> Scene:
    metres = options.units or config.units_to_meters or mesh.metres
    triangles, notes = _without_strays(mesh.triangles * metres)
    if not len(triangles):
        raise UsageError(f"{name} has no triangle whose corners are finite numbers. Export it again.")
    box = _box_of(triangles)
    _require_plausible(name, box[1] - box[0], metres)

    def attempt(up: Direction, front: Direction | None = None) -> Attempt:
        turn = rotation(up, front)
        corners = np.stack(np.meshgrid(*box.T), -1).reshape(-1, 3) @ turn.T
        return _attempt(name, triangles @ turn.T, np.array([corners.min(0), corners.max(0)]), options)

    if options.up:
        chosen = attempt(AXES[options.up], config.front if config.up == AXES[options.up] else None)
    elif config.up:
        chosen = attempt(config.up, config.front)
    else:
        # glTF says y and Habitat says z, OBJ and PLY say nothing, and exporters write COLLADA's default unasked.
        usual = mesh.up or ("z" if name.lower().endswith(".glb") else "y")
        other = "y" if usual == "z" else "z"
        chosen, rival = attempt(AXES[usual], config.front), attempt(AXES[other], config.front)
        if _overrules(rival, chosen, mesh.up):
            chosen = rival
            notes.append(f"{other} is taken as up, as its floors lie that way. If they do not, set env.up={usual}.")
        elif not (mesh.up or rival.refusal) and CLEARLY_MORE * rival.largest_floor > chosen.largest_floor:
            notes.append(f"{usual} is taken as up, but its shape leaves that open. If it is wrong, set env.up={other}.")
    if chosen.refusal or chosen.scene is None:
        raise UsageError(chosen.refusal)
    return replace(chosen.scene, notes=(*notes, *chosen.scene.notes))


def _overrules(rival: Attempt, usual: Attempt, stated: str | None) -> bool:
    """A file's own word on its up axis stands unless the evidence against it is strong."""
    if _is_corridor_on_its_side(rival, usual):
        return False
    if stated:
        return rival.largest_floor > 2 * CLEARLY_MORE * usual.largest_floor
    return _is_corridor_on_its_side(usual, rival) or rival.largest_floor > CLEARLY_MORE * usual.largest_floor


def _is_corridor_on_its_side(lying: Attempt, upright: Attempt) -> bool:
    """A corridor's wall is larger than its floor. But stood on that wall, it is too low for a storey."""
    return _roof_height(lying) < MIN_STOREY <= _roof_height(upright) <= MAX_STOREY


def _roof_height(attempt: Attempt) -> float:
    """Above the floor. It is inf for a scene that is refused, or has no roof over most of its floor."""
    if attempt.refusal or attempt.scene is None:
        return np.inf
    ground = attempt.scene.ground
    sizes = np.bincount(ground.island)
    floor, roof = np.argmax(sizes * ground.is_floor), np.argmax(sizes * ~ground.is_floor)
    height = np.median(ground.height[ground.island == roof]) - np.median(ground.height[ground.island == floor])
    return float(height) if height > 0 and 2 * sizes[roof] > sizes[floor] else np.inf


def rotation(up: Direction, front: Direction | None = None) -> np.ndarray:
    """[3, 3] from a file's axes to ours, in which z is `up` and y is `front`. That is Habitat's -z."""
    z = np.divide(up, np.linalg.norm(up))
    x = np.cross(front or (0, 0, 0), z)
    if not x.any():  # Habitat's own pairs: y up with -z in front, and z up with y in front.
        x = np.cross((0, 1, 0), z) if abs(z[0]) > 0.9 else np.array([1, 0, 0]) - z[0] * z
    x = x / np.linalg.norm(x)
    return np.array([x, np.cross(z, x), z])


def _corners(triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest corner [T, 3] of each one's box."""
    a, b, c = triangles.swapaxes(0, 1)
    return np.minimum(np.minimum(a, b), c), np.maximum(np.maximum(a, b), c)


def _is_endless(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """[T] the few triangles of a ground plane, a sky box or a spike. If many are so large, the unit is wrong."""
    is_huge = ((high - low) > MAX_SIDE / 2).any(1)
    return is_huge & (is_huge.sum() <= max(0.02 * len(low), min(0.2 * len(low), 2)))


def _without_strays(triangles: np.ndarray) -> tuple[np.ndarray, list[str]]:
    is_finite = np.isfinite(triangles).all((1, 2))
    notes = [f"{(~is_finite).sum():,} triangles with corners that are not finite are left out."] * (not is_finite.all())
    triangles = triangles if is_finite.all() else triangles[is_finite]
    if not len(triangles):
        return triangles, notes
    low, high = _corners(triangles)
    is_endless = _is_endless(low, high)
    kept = np.flatnonzero(~is_endless)
    for axis in range(3):
        kept = kept[_near_the_bulk(low[kept], high[kept], axis)]
    is_kept = is_endless.copy()
    is_kept[kept] = True
    if is_kept.all():
        return triangles, notes
    furthest = np.abs(low[~is_kept] - low[kept].mean(0)).max()
    note = (
        f"{(~is_kept).sum():,} triangles lie apart from the building, up to {furthest:,.0f} m away, and are left out."
    )
    return triangles[is_kept], [*notes, note]


def _near_the_bulk(low: np.ndarray, high: np.ndarray, axis: int) -> np.ndarray:
    """[T] which boxes are not cut off along an axis, by a wide gap, from the group that has the most of the mesh."""
    order = np.argsort(low[:, axis])
    gaps = low[order[1:], axis] - np.maximum.accumulate(high[order[:-1], axis])
    if not (gaps > STRAY_GAP).any():
        return np.ones(len(low), bool)

    def groups(gap: float) -> np.ndarray:
        group = np.zeros(len(low), int)
        group[order[1:]] = np.cumsum(gaps > gap)
        return group

    group = groups(STRAY_GAP)
    bulk = group == np.bincount(group, (high - low).sum(1)).argmax()
    group = groups(max(STRAY_GAP, (high[bulk].max(0) - low[bulk].min(0)).max()))
    return group == group[bulk][0]


def _box_of(triangles: np.ndarray) -> np.ndarray:
    """[2, 3] the corners of the part that can be walked."""
    low, high = _corners(triangles)
    is_endless = _is_endless(low, high)
    margin = MARGIN * is_endless.any()
    lowest = np.maximum(low[~is_endless].min(0) - margin, low.min(0))
    return np.array([lowest, np.minimum(high[~is_endless].max(0) + margin, high.max(0))])


def _is_plausible(size: np.ndarray) -> bool:
    return bool(MIN_SIDE <= size.max() <= MAX_SIDE and size.min() <= MAX_THINNEST_SIDE)


def _in_words(size: np.ndarray) -> str:
    return " x ".join(f"{side:,.0f}" if side >= 100 else f"{side:.3g}" for side in size) + " m"


def _require_plausible(name: str, size: np.ndarray, metres: float) -> None:
    if _is_plausible(size):
        return
    resized = {unit: size / metres * length for unit, length in UNITS.items()}
    likely = [unit for unit, other in resized.items() if _is_plausible(other) and 2 <= other.min() <= 30]
    likely.sort(key=lambda unit: abs(np.log(resized[unit].min() / 3)))  # Nearest to the height of a storey.
    if likely:
        sizes = ", and ".join(f"env.units={unit} makes it {_in_words(resized[unit])}" for unit in likely)
        fix = f"Its unit is probably wrong: {sizes}."
    elif size.max() < MIN_SIDE:
        fix = "If it is a building that was scaled down, set env.units to the metres in one of its units."
    else:
        fix = "Crop it, or set env.units to the metres in one of its units."
    limits = f"{MIN_SIDE:.0f} to {MAX_SIDE:.0f} m long, and at most {MAX_THINNEST_SIDE:.0f} m one way"
    raise UsageError(f"{name} measures {_in_words(size)}, and a building should be {limits}. {fix}")


def _attempt(name: str, triangles: np.ndarray, box: np.ndarray, options: PointNav3DOptions) -> Attempt:
    body, plan = options.body, triangles[:, :, :2].clip(box[0, :2], box[1, :2]) - box[0, :2]
    (ax, ay), (bx, by) = (plan[:, 1] - plan[:, 0]).T, (plan[:, 2] - plan[:, 0]).T
    if (area := np.abs(ax * by - ay * bx).sum() / 2) > (limit := MAX_CELLS * body.cell_size**2):
        refusal = f"{name} has {area:,.0f} m² of floors and roofs, and the limit is {limit:,.0f}."
        return Attempt(None, f"{refusal} Crop it, or raise env.cell_size.", MAX_CELLS)
    scene = Scene.build(name, triangles, body, box)
    outline = _outline(plan.reshape(-1, 2))
    if len(scene.floor_nodes()) * body.cell_size**2 > MIN_FLOOR_COVER * outline.volume:
        return Attempt(scene, "", _largest_floor(scene))
    scene = _with_floor(name, triangles, outline.points[outline.vertices] + box[0, :2], body, box)
    refusal = ""
    if not _largest_floor(scene):
        refusal = (
            f"{name} has no room for the agent: it measures {_in_words(box[1] - box[0])}, and no floor in it is 3 m "
            "across. Check env.units, env.up, env.agent_radius and env.agent_height."
        )
    elif not options.add_floor:
        refusal = (
            f"{name} has no floor to walk on. If it is only walls, as Gazebo's models often are, set "
            "env.add_floor=true. If it does have a floor, check env.up and env.units: "
            f"it is taken to be {box[1, 2] - box[0, 2]:.3g} m high."
        )
    return Attempt(scene, refusal, _largest_floor(scene))


def _outline(points: np.ndarray) -> ConvexHull:
    """Of `points` [P, 2]. Only those furthest out in some direction can be on it, so the rest are not handed over."""
    directions = np.exp(1j * np.linspace(0, np.pi, 16, endpoint=False))
    reaches = (points @ (direction.real, direction.imag) for direction in directions)
    furthest = [index for reach in reaches for index in (reach.argmin(), reach.argmax())]
    return ConvexHull(points[furthest], qhull_options="QJ")  # Joggled, since they may all lie on one line.


def _with_floor(name: str, triangles: np.ndarray, outline: np.ndarray, body: Body, box: np.ndarray) -> Scene:
    corners = np.column_stack([outline, np.full(len(outline), box[0, 2])])
    floor = corners[np.array([(0, corner, corner + 1) for corner in range(1, len(corners) - 1)])]
    scene = Scene.build(name, np.concatenate([triangles, floor]), body, box)
    return replace(scene, notes=("it has no floor, so one is laid under its lowest point.",))


def _largest_floor(scene: Scene) -> int:
    return int(np.bincount(scene.ground.island[scene.floor_nodes()]).max(initial=0))
