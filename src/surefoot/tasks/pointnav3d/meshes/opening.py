"""From a mesh file to a scene, by way of the cache."""

from dataclasses import replace

from surefoot.tasks.pointnav3d.meshes import fitting, formats
from surefoot.tasks.pointnav3d.meshes.files import Stage
from surefoot.tasks.pointnav3d.options import PointNav3DOptions
from surefoot.tasks.pointnav3d.scenes import cache
from surefoot.tasks.pointnav3d.scenes.ground import Ground
from surefoot.tasks.pointnav3d.scenes.scene import Scene
from surefoot.tasks.pointnav3d.scenes.tree import Tree


def open_scene(stage: Stage, options: PointNav3DOptions) -> Scene:
    data, config, name = formats.read_bytes(stage.mesh), stage.settings(), stage.mesh.name
    stated = stage.mesh.suffix.lower(), config.up, config.front, config.units_to_meters
    key = cache.key_of(data, (stated, options.body, options.units, options.up, options.add_floor))
    if found := cache.load(key):
        arrays, notes = found
        tree, ground = Tree(*map(arrays.pop, Tree._fields)), Ground(*map(arrays.pop, Ground._fields))
        return Scene(name, arrays["origin"], options.body.cell_size, tree, ground, tuple(notes), key)
    scene = fitting.fit(name, formats.read_mesh(stage.mesh, data), config, options)
    cache.store(key, scene.tree._asdict() | scene.ground._asdict() | {"origin": scene.origin}, scene.notes)
    return replace(scene, key=key)
