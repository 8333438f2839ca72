"""CartPole's options and arrays."""

import numpy as np
from gymnasium import spaces
from pydantic import Field

from surefoot.config.fields import Count, Settings
from surefoot.envs.batch import Group, Setup
from surefoot.envs.kernels.compiled import CompiledEnv
from surefoot.tasks.cartpole import rules
from surefoot.tasks.cartpole.drawing import Drawing


class CartPoleOptions(Settings):
    episode_length: Count = Field(500, description="Steps before an episode is truncated.")


class CartPole(CompiledEnv):
    Options = CartPoleOptions
    step_phases = (rules.push, rules.judge, rules.observe)
    reset_phases = (rules.place, rules.observe)
    scripted_phases = (rules.balance,)
    render_fps = 50

    def __init__(self, options: CartPoleOptions, setup: Setup) -> None:
        bound = np.array([2 * rules.MAX_POSITION, np.inf, 2 * rules.MAX_ANGLE, np.inf], np.float32)
        super().__init__(setup, [Group("agent", 1, spaces.Box(-bound, bound), spaces.Discrete(2))])
        agent = self.everyone
        arrays = rules.Arrays(
            cart=self.zeros(4, dtype=np.float64),
            time=self.zeros(dtype=np.int64),
            streams=self.streams,
            action=agent.action,
            observation=agent.observation,
            reward=agent.reward,
            terminated=agent.terminated,
            truncated=agent.truncated,
            env_terminated=self.terminated,
            env_truncated=self.truncated,
        )
        self.bind(arrays, rules.Constants(options.episode_length), saved=("cart", "time"))

    def drawing(self) -> Drawing:
        return Drawing(self.s)
