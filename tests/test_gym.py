import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from surefoot.errors import UsageError
from tests.tasks.pointnav.worlds import episode, episode_file, ros_map

CARTPOLE, POINTNAV = "surefoot.gym:surefoot/CartPole-v1", "surefoot.gym:surefoot/PointNav-v0"


@pytest.mark.filterwarnings("ignore:.*Box observation space m.* value is -?infinity")
@pytest.mark.parametrize(
    ("name", "options"), [(CARTPOLE, {}), (POINTNAV, {"num_maps": 2}), (POINTNAV, {"eval_maps": 2, "evaluation": True})]
)
def test_gymnasiums_checker_passes(name, options):
    check_env(gymnasium.make(name, **options).unwrapped)


def test_the_last_observation_is_the_fallen_pole_and_then_a_reset_is_needed():
    env = gymnasium.make(CARTPOLE)
    first, _ = env.reset(seed=0)
    terminated = False
    while not terminated:
        observation, _, terminated, _, _ = env.step(1)
    assert abs(observation[2]) > np.radians(12) > 0.05 > abs(first[2])
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(1)
    assert not np.array_equal(env.reset()[0], first)
    with pytest.raises(UsageError, match="not in Discrete"):
        env.step(2)


def test_resets_skip_no_episode_and_the_last_step_carries_the_metrics(tmp_path):
    ros_map(tmp_path)
    file = episode_file(tmp_path, *(episode(i, (1, 1), (1, 1 + i)) for i in range(1, 5)))
    env, distances = gymnasium.make(POINTNAV, episodes=file, evaluation=True), []
    for _ in range(4):
        env.reset()
        distances.append(env.step(0)[4]["distance_to_goal"])
    assert sorted(distances) == pytest.approx([1, 2, 3, 4], abs=0.05)


def test_importing_surefoot_registers_nothing():
    code = "import gymnasium, surefoot, surefoot.tasks; print([id for id in gymnasium.registry if 'surefoot' in id])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
