import json
from dataclasses import asdict

import numpy as np

from surefoot.guard.trends import Collapse, Growth


def alarms(detector, *readings):
    return [result for reading in zip(*readings, strict=True) if (result := detector.update(*reading))]


def test_steady_growth_is_reported_once():
    (factor,) = alarms(Growth(), 1.3 ** np.arange(100))
    assert 1e4 <= factor < 1.3e4


def test_learning_spikes_and_a_large_scale_are_not_growth():
    assert not alarms(Growth(), np.geomspace(0.01, 500, 300))
    assert not alarms(Growth(), [1.0] * 20 + [1e9, 1e9] + [1.0] * 20)
    assert not alarms(Growth(), np.linspace(1e12, 9e12, 50))


def test_losing_entropy_is_a_collapse_only_if_the_return_does_not_rise():
    entropy = 0.7 * 0.8 ** np.arange(60)
    assert alarms(Collapse(), entropy, np.linspace(22, 9, 60)) == [True]
    assert not alarms(Collapse(), entropy, np.linspace(22, 500, 60))
    assert not alarms(Collapse(), entropy, [None] * 60)
    assert not alarms(Collapse(), [0.7] * 60, [9.0] * 60)


def test_a_detector_goes_on_from_its_json():
    values, growth = 1.3 ** np.arange(100), Growth()
    assert not alarms(growth, values[:30])
    assert alarms(Growth(**json.loads(json.dumps(asdict(growth)))), values[30:]) == alarms(Growth(), values)
