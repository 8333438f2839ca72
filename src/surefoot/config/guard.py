"""The settings of the guard in `surefoot train`."""

from typing import Literal

from pydantic import Field

from surefoot.config.fields import Count, Positive, Settings, Share


class Guard(Settings):
    enabled: bool = Field(True, description="If false, only checkpoints are verified.")
    on_fault: Literal["recover", "stop"] = Field("recover", description="`stop` ends the run at the first fault.")
    fault_reward: float | None = Field(None, description="If set, an env fault ends its episode with this reward.")
    max_fault_rate: Share = Field(0.05, description="Stop when envs fail on more than this share of recent steps.")
    max_failed_updates: Count = Field(5, description="Stop after this many failed updates in a row.")
    stall_seconds: Positive = Field(20.0, description="Warn when a call of the env has not returned after this long.")
