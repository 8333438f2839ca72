"""Soccer's options and arrays. The defaults are the reference's: rays, and a reward for goals alone."""

from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from pydantic import Field

from surefoot.config.fields import Count, NonNegative, Settings
from surefoot.envs.batch import Group, Setup
from surefoot.envs.kernels.compiled import CompiledEnv
from surefoot.tasks.soccer import rules, scripted, senses
from surefoot.tasks.soccer.drawing import Drawing

SHAPING = ("ball_touch", "ball_progress", "ball_approach")


class SoccerOptions(Settings):
    observation: Literal["rays", "compact"] = Field(
        "rays", description="`rays` is the reference's 336 numbers; `compact` is 48 positions and speeds."
    )
    max_ticks: Count = Field(5000, description="Physics ticks until a game is drawn. A step is 5 ticks.")
    ball_touch: float = Field(0.0, description="A player earns 0.2 times this each time it touches the ball.")
    ball_progress: NonNegative = Field(0.0, description="Team reward for moving the ball from the centre to the goal.")
    ball_approach: NonNegative = Field(0.0, description="Team reward for closing on the ball by half a pitch.")


class Soccer(CompiledEnv):
    Options = SoccerOptions
    scripted_phases = (scripted.play_scripted,)
    render_fps = 6.25  # In slow motion: a step is 0.1 s, and a goal can fall in ten.

    def __init__(self, options: SoccerOptions, setup: Setup) -> None:
        observations: spaces.Space
        if options.observation == "rays":
            observe = senses.observe_rays
            observations = spaces.Tuple([spaces.Box(0, 1, (size,)) for size in (senses.FRONT_SIZE, senses.BACK_SIZE)])
        else:
            observe = senses.observe_compact
            observations = spaces.Box(-np.inf, np.inf, (senses.COMPACT_SIZE,))
        actions = spaces.MultiDiscrete([3, 3, 3])
        groups = [
            Group(name, rules.TEAM_SIZE, observations, actions, team=team, team_rewarded=True, policy="player")
            for name, team in (("blue", rules.BLUE), ("purple", rules.PURPLE))
        ]
        super().__init__(setup, groups, metrics=["touches"], names_winner=True)
        self.step_phases = (rules.play, observe)
        self.reset_phases = (rules.kick_off, observe)

        motion, facing = ("x", "z", "vx", "vz"), ("heading", "cos", "sin")
        angles = np.radians(senses.FRONT_DEGREES + senses.BACK_DEGREES)
        everyone = self.everyone
        arrays = rules.Arrays(
            **{name: self.zeros(rules.BODIES, dtype=np.float64) for name in motion},
            **{name: self.zeros(rules.PLAYERS, dtype=np.float64) for name in facing},
            touching=self.zeros(rules.PLAYERS, dtype=bool),
            ticks=self.zeros(dtype=np.int64),
            touches=self.zeros(dtype=np.int64),
            rays=self.to_device(np.stack([np.cos(angles), np.sin(angles)], axis=1)),
            streams=self.streams,
            action=everyone.action,
            observation=everyone.observation,
            reward=everyone.reward,
            team_reward=self.team_reward,
            terminated=everyone.terminated,
            truncated=everyone.truncated,
            env_terminated=self.terminated,
            env_truncated=self.truncated,
            winner=self.winner,
            touches_metric=self.metrics["touches"],
        )
        self._evaluates = setup.evaluation
        shaping = {name: 0.0 if setup.evaluation else getattr(options, name) for name in SHAPING}
        constants = rules.Constants(max_ticks=options.max_ticks, **shaping)
        self.bind(arrays, constants, saved=(*motion, *facing, "touching", "ticks", "touches"))

    def set_options(self, options: dict[str, Any]) -> None:
        """Evaluation counts goals alone, whatever a curriculum has reached."""
        super().set_options(
            {name: 0.0 if self._evaluates and name in SHAPING else each for name, each in options.items()}
        )

    def drawing(self) -> Drawing:
        return Drawing(self.s)
