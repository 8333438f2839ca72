"""Grid Tag's options and arrays. The options keep WarpDrive's names and defaults, so penalties are positive."""

import numpy as np
from gymnasium import spaces
from pydantic import Field

from surefoot.config.fields import Count, NonNegative, Settings
from surefoot.envs.batch import Setup
from surefoot.envs.kernels.compiled import CompiledEnv
from surefoot.tasks.tag import grid_rules as rules
from surefoot.tasks.tag.continuous import MAX_TEAM, tag_groups
from surefoot.tasks.tag.drawing import GridDrawing


class GridTagOptions(Settings):
    num_taggers: Count = Field(10, le=MAX_TEAM, description="Taggers in each env. There is always one runner.")
    grid_length: Count = Field(10, le=1_000_000, description="Cells run from 0 to this number on each axis.")
    episode_length: Count = Field(100, description="Steps in a game.")
    wall_hit_penalty: NonNegative = Field(0.1, description="Cost of a move off the grid.")
    tag_reward_for_tagger: NonNegative = Field(10.0, description="Every tagger's reward for a tag.")
    tag_penalty_for_runner: NonNegative = Field(2.0, description="The runner's cost of a tag.")
    step_cost_for_tagger: NonNegative = Field(0.01, description="Paid by taggers, and earned by the runner, each step.")
    use_full_observation: bool = Field(True, description="Observe everyone, not only the nearest opponent.")
    random_start: bool = Field(True, description="If false, taggers start in the middle and the runner in a corner.")


class GridTag(CompiledEnv):
    Options = GridTagOptions
    scripted_phases = (rules.chase_or_flee,)

    def __init__(self, options: GridTagOptions, setup: Setup) -> None:
        agents = options.num_taggers + 1
        size = 4 * agents + 1 if options.use_full_observation else rules.PARTIAL_FEATURES
        groups = tag_groups(options.num_taggers, 1, size, spaces.Discrete(5))
        super().__init__(setup, groups, metrics=["tagged"], names_winner=True)
        observe = rules.observe_all if options.use_full_observation else rules.observe_target
        self.step_phases = (rules.move, rules.tag, observe)
        self.reset_phases = (rules.place, observe)
        self.render_fps = float(np.clip(options.grid_length / 4, 4, 25))
        arrays = rules.Arrays(
            x=self.zeros(agents, dtype=np.int64),
            y=self.zeros(agents, dtype=np.int64),
            time=self.zeros(dtype=np.int64),
            streams=self.streams,
            action=self.everyone.action,
            observation=self.everyone.observation,
            reward=self.everyone.reward,
            terminated=self.everyone.terminated,
            env_terminated=self.terminated,
            tagged=self.metrics["tagged"],
            winner=self.winner,
        )
        constants = rules.Constants(**options.model_dump(include=set(rules.Constants._fields)))
        self.bind(arrays, constants, saved=("x", "y", "time"))

    def drawing(self) -> GridDrawing:
        return GridDrawing(self.s, self.o, self.render_fps)
