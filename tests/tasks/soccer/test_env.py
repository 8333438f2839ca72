import pytest

from surefoot.envs.batch import Setup
from surefoot.errors import UsageError
from surefoot.tasks.soccer.env import Soccer, SoccerOptions


@pytest.mark.parametrize(("evaluation", "touch"), [(False, 1.0), (True, 0.0)])
def test_a_lesson_shapes_the_reward_only_in_training(evaluation, touch):
    env = Soccer(SoccerOptions(), Setup(1, 0, evaluation=evaluation))
    env.set_options({"ball_touch": 1})
    assert (env.o.ball_touch, type(env.o.ball_touch)) == (touch, float)


@pytest.mark.parametrize("value", [True, "0.5"])
def test_a_lesson_that_is_no_number_is_refused(value):
    with pytest.raises(UsageError, match=r"curriculum\.ball_touch=.* takes a number"):
        Soccer(SoccerOptions(), Setup(1, 0)).set_options({"ball_touch": value})
