import gymnasium as gym
import numpy as np

from tests.presets import small_env


def test_it_matches_gymnasium_step_for_step():
    ours, theirs, random = small_env("cartpole", 1), gym.make("CartPole-v1"), np.random.default_rng(0)
    (agent,) = ours.groups
    assert (agent.observation_space, agent.action_space) == (theirs.observation_space, theirs.action_space)
    ours.reset()
    endings = []
    for scripted in [False] * 10 + [True]:
        theirs.reset()
        assert np.abs(ours.s.cart).max() <= 0.05
        while True:
            theirs.unwrapped.state = ours.s.cart[0].copy()
            agent.action[:] = random.integers(2)
            if scripted:
                ours.play_scripted(agent)
            observation, *outcome, _ = theirs.step(agent.action.item())
            ours.step()
            assert outcome == [agent.reward.item(), ours.terminated.item(), ours.truncated.item()]
            ended = any(outcome[1:])
            np.testing.assert_array_equal((agent.final_observation if ended else agent.observation)[0, 0], observation)
            if ended:
                endings.append(outcome[2])
                break
    assert endings == [False] * 10 + [True]
