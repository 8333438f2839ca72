"""MA-POCA's credit assignment (Cohen et al. 2021). Axes: T time, N envs, A agents of one team."""

from torch import Tensor

from surefoot.algorithms.returns import Steps

BASELINE_WEIGHT = 0.5
"""Of the counterfactual baseline's error, relative to the team value's."""


def as_team(steps: Steps, team_reward: Tensor, terminated: Tensor, truncated: Tensor) -> Steps:
    """The steps [T, N, A] of a team, as those of one agent [T, N, 1] that earns all their rewards.

    It acts while any member does, and ends only with the env, whose flags are [T, N] like `team_reward`. So a member
    that has left is credited with what the others earn afterwards.
    """
    return Steps(
        reward=steps.reward.sum(-1, keepdim=True) + team_reward[..., None],
        acting=steps.acting.any(-1, keepdim=True),
        terminated=terminated[..., None],
        truncated=truncated[..., None],
        cut=steps.cut[..., :1],
    )
