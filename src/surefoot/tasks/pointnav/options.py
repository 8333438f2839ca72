"""PointNav's options."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from surefoot.config.fields import Count, NonNegative, Positive, Settings

MAX_MAPS = 1500


def _absolute(path: object) -> object:
    """So that a run can be resumed and evaluated from any folder."""
    return str(Path(path).expanduser().absolute()) if path and isinstance(path, str | Path) else path


Location = Annotated[str | None, BeforeValidator(_absolute)]


class SharedOptions(Settings):
    """Those of the flat task and the 3D one alike."""

    episodes: Location = Field(
        None, description="A Habitat episode file, or the folder of a split. Its scenes may lie beside it."
    )
    check_episodes: bool = Field(True, description="Leave out the episodes of a file that cannot be played.")
    max_distance: float | None = Field(
        None, gt=1, description="The longest geodesic distance, in metres. Default: 30, or no limit for a file."
    )
    field_megabytes: Positive = Field(1000, description="The most memory for distance fields, one for each goal.")
    agent_radius: float = Field(0.1, ge=0.02, le=1, description="In metres.")
    episode_length: Count = Field(500, description="Steps before an episode is truncated.")
    success_distance: Positive = Field(0.2, description="A stop nearer than this to the goal succeeds, in metres.")
    success_reward: NonNegative = Field(2.5, description="The bonus for a success.")
    slack: NonNegative = Field(0.01, description="The cost of a step.")
    trail: bool = Field(False, description="Also observe how long the agent has spent at 17 points around it.")
    blind: bool = Field(False, description="Observe no depth.")
    max_depth: Positive = Field(10.0, description="Depth is clipped at this many metres.")


class PointNavOptions(SharedOptions):
    maps: Location = Field(
        None, description="A ROS or MovingAI map, a folder of them, or a MovingAI scenario. Default: generated plans."
    )
    cell_size: Positive = Field(0.5, ge=0.001, description="The side of a MovingAI cell, in metres.")
    num_maps: Count | None = Field(
        None, le=MAX_MAPS, description="Generated plans to train on. Default: 3 for each env, from 16 to 768."
    )
    eval_maps: Count = Field(100, le=MAX_MAPS, description="Generated plans to evaluate on, the same for every seed.")
    rays: Count = Field(32, ge=2, le=1024, description="Rays in the depth scan.")
    field_of_view: Positive = Field(90.0, le=360, description="The angle that the scan covers, in degrees.")
    log_depth: bool = Field(False, description="Scale depth by its logarithm, which resolves near walls better.")
