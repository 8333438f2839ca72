"""Finds mesh files, and the Habitat stage configs that say how they are to be read."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveFloat, model_validator

from surefoot.config.fields import validate
from surefoot.errors import UsageError
from surefoot.tasks.pointnav.maps import reading

SUFFIXES = (".glb", ".obj", ".ply", ".dae")
CONFIG = ".stage_config.json"
MAX_CONFIG_BYTES = 1_000_000

Direction = tuple[float, float, float]


class StageConfig(BaseModel):
    """Its other keys are about physics and lighting."""

    model_config = ConfigDict(allow_inf_nan=False)
    render_asset: str | None = None
    up: Direction | None = None
    front: Direction | None = None
    units_to_meters: PositiveFloat | None = None

    @model_validator(mode="after")
    def _check(self) -> "StageConfig":
        if not all(np.any(direction) for direction in (self.up, self.front) if direction):
            raise ValueError("up and front should be directions, and one is all zeros")
        if self.up and self.front and not np.cross(self.up, self.front).any():
            raise ValueError("up and front should be at right angles")
        return self


class Stage(NamedTuple):
    mesh: Path
    config: Path | None = None

    def settings(self) -> StageConfig:
        return _read_config(self.config) if self.config else StageConfig()


def find_stages(path: Path) -> dict[Path, Stage]:
    """By their mesh: that of `path` itself, or those anywhere under it. A config may name a mesh in another folder."""
    if not path.exists():
        raise UsageError(f"env.scenes={path}: no such file or folder.")
    if path.is_dir():
        under = (file for file in sorted(path.rglob("*")) if file.is_file())
        files = [file for file in under if not any(part.startswith(".") for part in file.relative_to(path).parts)]
    else:
        files = [path]
    stages = {file: Stage(file, _config_beside(file)) for file in files if file.suffix.lower() in SUFFIXES}
    for config in (file for file in files if file.name.lower().endswith(CONFIG)):
        if all(stage.config != config for stage in stages.values()) and (mesh := _mesh_of(config, path.is_dir())):
            stages[mesh] = Stage(mesh, config)
    if not stages:
        fault = "holds no meshes" if path.is_dir() else "is not a mesh that surefoot reads"
        raise UsageError(f"{path} {fault}. Set env.scenes to GLB, OBJ, PLY or DAE files, or export the scene as one.")
    return stages


def _config_beside(mesh: Path) -> Path | None:
    return config if (config := mesh.with_name(mesh.stem + CONFIG)).is_file() else None


def _mesh_of(config: Path, is_optional: bool) -> Path | None:
    if named := _read_config(config).render_asset:
        return Path(os.path.normpath(config.parent / named.replace("\\", "/")))
    if is_optional:
        return None
    raise UsageError(f'{config} names no mesh. Give it a "render_asset", or set env.scenes to the mesh beside it.')


def _read_config(path: Path) -> StageConfig:
    with reading(path, "a Habitat stage config"):
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise UsageError(f"it is over {MAX_CONFIG_BYTES:,} bytes, the limit.")
        if not isinstance(data := json.loads(path.read_bytes()), dict):
            raise UsageError('it should be an object, with keys such as "up" and "units_to_meters".')
        return validate(StageConfig, data, "")
