"""Runs the bridge on the real mlagents_envs, with its mock communicator in place of the gRPC server and the game."""

import runpy
from pathlib import Path

from mlagents_envs import env_utils
from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.mock_communicator import MockCommunicator


class Echo(MockCommunicator):
    """Each agent's reward is the sum of the action that arrived for it, and NaN if that is 99."""

    def exchange(self, inputs, poll_callback=None):
        output = super().exchange(inputs, poll_callback)
        agents, actions = output.rl_output.agentInfos[self.brain_name], inputs.rl_input.agent_actions[self.brain_name]
        for agent, action in zip(agents.value, actions.value, strict=False):
            total = sum(action.discrete_actions) + sum(action.continuous_actions)
            agent.reward = float("nan") if total == 99 else total
            if self.is_discrete:
                agent.action_mask.extend([False, False, True, False, False])
        return output


# No port is opened, so the tests use its number to choose the kind of action.
UnityEnvironment._get_communicator = staticmethod(lambda worker, port, timeout: Echo(discrete_action=port == 1))
env_utils.launch_executable = lambda *arguments: None
runpy.run_path(str(Path(__file__).parents[3] / "src/surefoot/envs/unity/bridge.py"), run_name="__main__")
