import json

import numpy as np
import pytest
from gymnasium import spaces

from surefoot import UsageError
from surefoot.envs.spaces import VECTOR, ActionLayout, ObservationLayout, space_from_json, space_to_json
from tests.toys import Echo

SPACES = [
    spaces.Discrete(4, start=2),
    spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[0, 1], [2, 3]]),
    spaces.MultiBinary([2, 3]),
    spaces.Box(np.float32([-np.inf, 0.1]), np.float32([3, np.inf])),
    spaces.Box(-5, 5, (), np.float32),
    spaces.Box(0, 9, (2, 2), np.int32),
    Echo.observation_space,
    Echo.action_space,
]


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_observations_are_flattened_as_gymnasium_does(space):
    observation = space.sample()
    np.testing.assert_allclose(
        ObservationLayout(space).encode(observation)[VECTOR][0], spaces.flatten(space, observation)
    )


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_actions_survive_the_round_trip(space):
    layout, action = ActionLayout(space), space.sample()
    decoded = layout.decode(layout.encode(action))
    assert space.contains(np.asarray(decoded) if isinstance(space, spaces.Box) else decoded)
    np.testing.assert_array_equal(spaces.flatten(space, decoded), spaces.flatten(space, action))


@pytest.mark.parametrize("space", [*SPACES, spaces.Box(0, 255, (16, 16, 3), np.uint8)], ids=str)
def test_spaces_survive_strict_json(space):
    assert space_from_json(json.loads(json.dumps(space_to_json(space), allow_nan=False))) == space


def test_a_column_is_named_after_its_leaf():
    assert ObservationLayout(Echo.observation_space).field(VECTOR, 5) == "observation.rest.1[0]"


def test_an_unsupported_space_is_refused_by_name():
    with pytest.raises(UsageError, match="Text"):
        ObservationLayout(spaces.Dict(mission=spaces.Text(5)))
