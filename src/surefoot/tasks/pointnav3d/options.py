"""The options of PointNav in 3D, beside those that it shares with the flat task."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from surefoot.config.fields import Count, Positive
from surefoot.envs.spaces import MIN_IMAGE_SIDE
from surefoot.tasks.pointnav.options import MAX_MAPS, Location, SharedOptions
from surefoot.tasks.pointnav3d.scenes.ground import Body

UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254, "ft": 0.3048}
MESH_CELL, GENERATED_CELL = 0.05, 0.1

Units = Annotated[Positive | None, BeforeValidator(lambda given: UNITS.get(str(given).lower(), given))]
Axis = Annotated[
    Literal["x", "y", "z", "-x", "-y", "-z"], BeforeValidator(lambda given: str(given).lower().lstrip("+"))
]


class PointNav3DOptions(SharedOptions):
    scenes: Location = Field(
        None, description="A GLB, OBJ, PLY or DAE file, a stage config, or a folder. Default: generated buildings."
    )
    units: Units = Field(
        None, description="The scenes' unit: m, cm, mm, in, ft, or a number of metres. Default: as their files say."
    )
    up: Axis | None = Field(
        None, description="The scenes' up axis: x, y, z, -x, -y or -z. Default: as their files say, or by their shape."
    )
    add_floor: bool = Field(False, description="Lay a floor under each scene that has none.")
    cell_size: float | None = Field(
        None, ge=0.02, le=0.25, description="Of the walkable area, in metres. Default: 0.05, or 0.1 if generated."
    )
    num_buildings: Count | None = Field(
        None, le=MAX_MAPS, description="Generated buildings to train on. Default: 1 for each env, from 4 to 512."
    )
    eval_buildings: Count = Field(
        100, le=MAX_MAPS, description="Generated buildings to evaluate on, the same for every seed."
    )
    agent_height: float = Field(1.5, ge=0.1, le=2.2, description="The headroom that the agent needs, in metres.")
    max_climb: float = Field(0.2, ge=0.01, description="The highest step that the agent can take, in metres.")
    max_slope: float = Field(45.0, ge=0, le=80, description="The steepest ground that it can walk, in degrees.")
    camera_height: Positive = Field(1.25, description="Above the ground, in metres.")
    field_of_view: float = Field(90.0, ge=10, le=160, description="The camera's, across and upward, in degrees.")
    resolution: int = Field(64, ge=MIN_IMAGE_SIDE, le=1024, description="The pixels along a side of the depth image.")
    image: bool = Field(True, description="Observe the depth image.")
    ranges: bool = Field(False, description="Observe ranges to obstacles, worked out from the depth images so far.")

    @model_validator(mode="after")
    def _check(self) -> "PointNav3DOptions":
        if self.camera_height > self.agent_height:
            raise ValueError(f"camera_height={self.camera_height} is above agent_height={self.agent_height}")
        if 2 * self.max_climb >= self.agent_height - 0.01:
            raise ValueError(f"max_climb={self.max_climb} should be under half of agent_height={self.agent_height}")
        if not (self.image or self.ranges or self.blind):
            raise ValueError("image and ranges are both off. Set env.blind=true for an agent without a camera")
        return self

    @property
    def body(self) -> Body:
        cell_size = self.cell_size or (MESH_CELL if self.scenes or self.episodes else GENERATED_CELL)
        return Body(self.agent_radius, self.agent_height, self.max_climb, self.max_slope, cell_size)
