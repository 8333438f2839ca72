"""Continuous Tag's options and arrays. The options keep WarpDrive's names and defaults."""

import math
from typing import Literal

import numpy as np
from gymnasium import spaces
from pydantic import Field, model_validator

from surefoot.config.fields import Count, NonNegative, Positive, Settings, Share, Whole
from surefoot.envs.batch import Group, Setup
from surefoot.envs.kernels.compiled import CompiledEnv
from surefoot.envs.kernels.streams import new_streams
from surefoot.tasks.tag import continuous_rules as rules
from surefoot.tasks.tag.drawing import Drawing

MAX_TEAM = 10_000
_STARTS = ("starting_location_x", "starting_location_y", "starting_directions")


class TagOptions(Settings):
    num_taggers: Count = Field(1, le=MAX_TEAM, description="Taggers in each env.")
    num_runners: Count = Field(10, le=MAX_TEAM, description="Runners in each env.")
    grid_length: Positive = Field(10.0, description="Side of the square arena.")
    episode_length: Count = Field(100, description="Steps in a game.")
    max_speed: Positive = Field(1.0, description="Top speed at skill level 1, in lengths per step.")
    skill_level_tagger: NonNegative = Field(1.0, description="Factor on the taggers' top speed.")
    skill_level_runner: NonNegative = Field(1.0, description="Factor on the runners' top speed.")
    min_acceleration: float = Field(-1.0, description="Lowest change of acceleration.")
    max_acceleration: float = Field(1.0, description="Highest change of acceleration.")
    min_turn: float = Field(-math.pi / 2, description="Sharpest right turn, in radians.")
    max_turn: float = Field(math.pi / 2, description="Sharpest left turn, in radians.")
    num_acceleration_levels: Count = Field(10, le=1000, description="Accelerations to choose from, besides none.")
    num_turn_levels: Count = Field(10, le=1000, description="Turns to choose from, besides none.")
    edge_hit_penalty: float = Field(0.0, le=0, description="Reward for running into the edge.")
    frame: Literal["arena", "own"] = Field(
        "arena", description="`arena` is WarpDrive's observation; `own` is relative to the agent's heading."
    )
    use_full_observation: bool = Field(True, description="Observe all the others, not only the nearest.")
    num_other_agents_observed: Count = Field(2, le=2 * MAX_TEAM, description="How many of the nearest are observed.")
    tagging_distance: Share = Field(0.01, description="A tagger's reach, as a share of `grid_length`.")
    tag_reward_for_tagger: float = Field(1.0, description="Reward for each tag.")
    tag_penalty_for_runner: float = Field(-1.0, description="Reward for being tagged.")
    step_penalty_for_tagger: float = Field(0.0, description="A tagger's reward for each step.")
    step_reward_for_runner: float = Field(0.0, description="A runner's reward for each step alive.")
    end_of_game_reward_for_runner: float = Field(1.0, description="Reward for being alive at the end.")
    runner_exits_game_after_tagged: bool = Field(True, description="Whether a tagged runner is out.")
    seed: Whole | None = Field(None, description="Seeds the training envs' starts apart from the run's `seed`.")
    starting_location_x: list[float] | None = Field(None, description="Fixed start for each agent, taggers first.")
    starting_location_y: list[float] | None = Field(None, description="Fixed start for each agent, taggers first.")
    starting_directions: list[float] | None = Field(None, description="Fixed heading for each agent, in radians.")

    @model_validator(mode="after")
    def _check(self) -> "TagOptions":
        agents = self.num_taggers + self.num_runners
        for name in _STARTS:
            given = getattr(self, name)
            if given is not None and len(given) != agents:
                raise ValueError(f"{name} has {len(given)} entries for {agents} agents")
            if given and name != "starting_directions" and not 0 <= min(given) <= max(given) <= self.grid_length:
                raise ValueError(f"{name} must lie between 0 and grid_length={self.grid_length}")
        for name in ("acceleration", "turn"):
            if getattr(self, f"min_{name}") > getattr(self, f"max_{name}"):
                raise ValueError(f"min_{name} is above max_{name}")
        return self


def tag_groups(taggers: int, runners: int, observation_size: int, actions: spaces.Space) -> list[Group]:
    observations = spaces.Box(-np.inf, np.inf, (observation_size,))
    return [
        Group("taggers", taggers, observations, actions, team=rules.TAGGERS),
        Group("runners", runners, observations, actions, team=rules.RUNNERS),
    ]


def _levels(low: float, high: float, count: int) -> np.ndarray:
    return np.concatenate([[0.0], np.linspace(low, high, count)])


class Tag(CompiledEnv):
    Options = TagOptions
    scripted_phases = (rules.chase_or_flee,)
    render_fps = 6.25

    def __init__(self, options: TagOptions, setup: Setup) -> None:
        agents = options.num_taggers + options.num_runners
        observed = agents - 1 if options.use_full_observation else options.num_other_agents_observed
        own_frame = options.frame == "own"
        size = rules.FEATURES * observed + (rules.OWN_FEATURES + rules.FEATURES if own_frame else 1)
        actions = spaces.MultiDiscrete([options.num_acceleration_levels + 1, options.num_turn_levels + 1])
        groups = tag_groups(options.num_taggers, options.num_runners, size, actions)
        super().__init__(setup, groups, metrics=["tagged"], names_winner=True)
        if options.seed is not None and not setup.evaluation:
            self.streams = self.to_device(new_streams(options.seed, setup.num_envs))

        observe = rules.observe_in_own_frame if own_frame else rules.observe_in_arena_frame
        self.step_phases = (rules.tick, rules.move, rules.choose_observed, observe, rules.tag, rules.judge)
        self.reset_phases = (rules.place, rules.choose_observed, observe)
        body = ("x", "y", "speed", "acceleration", "heading", "cos", "sin")
        everyone = self.everyone
        arrays = rules.Arrays(
            **{name: self.zeros(agents, dtype=np.float64) for name in body},
            alive=everyone.acting,
            nearest=self.zeros(agents, observed, dtype=np.int64),
            time=self.zeros(dtype=np.int64),
            start=self.to_device(np.array([getattr(options, name) or [math.nan] * agents for name in _STARTS])),
            accelerations=self.to_device(
                _levels(options.min_acceleration, options.max_acceleration, options.num_acceleration_levels)
            ),
            turns=self.to_device(_levels(options.min_turn, options.max_turn, options.num_turn_levels)),
            streams=self.streams,
            action=everyone.action,
            observation=everyone.observation,
            reward=everyone.reward,
            terminated=everyone.terminated,
            truncated=everyone.truncated,
            env_terminated=self.terminated,
            env_truncated=self.truncated,
            tagged=self.zeros(dtype=np.int64),
            tagged_metric=self.metrics["tagged"],
            winner=self.winner,
        )
        constants = rules.Constants(**options.model_dump(include=set(rules.Constants._fields)))
        self.bind(arrays, constants, saved=(*body, "time", "tagged"))

    def drawing(self) -> Drawing:
        return Drawing(self.s, self.o, self.render_fps)
