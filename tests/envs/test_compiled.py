"""A user's own `CompiledEnv`."""

import textwrap
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from numba import cuda

import surefoot
from benchmarks.own_kernel import WildfireParallel
from examples.own_kernel import Wildfire
from surefoot.envs.contract import act_at_random
from surefoot.envs.kernels.phases import pixels_of
from surefoot.envs.kernels.streams import new_streams
from surefoot.runs.checkpoints import find_checkpoint
from tests.envs.kinds import play
from tests.envs.simulators import SIDE, Cameras
from tests.envs.test_launcher import ROOT, python
from tests.presets import assert_same_play, small_env

EXAMPLE = f"{ROOT / 'examples' / 'own_kernel.py'}:Wildfire"


def test_the_example_agrees_with_its_pettingzoo_version():
    ours, theirs, streams = small_env(Wildfire, 1, seed=3), WildfireParallel(), new_streams(3, 1)

    def integers(high, size):
        return np.reshape([surefoot.below(streams, 0, high) for _ in range(np.prod(size))], size)

    theirs.random, random, (crew,), total = SimpleNamespace(integers=integers), np.random.default_rng(0), ours.groups, 0
    ours.reset()
    theirs.reset()
    for _ in range(350):
        act_at_random(ours, random)
        ours.step()
        seen, rewards, _, truncated, _ = theirs.step(dict(zip(theirs.agents, crew.action[0, :, 0], strict=True)))
        assert crew.reward[0].tolist() == list(rewards.values())
        assert crew.truncated[0].tolist() == list(truncated.values())
        shown = crew.final_observation if ours.truncated[0] else crew.observation
        assert np.array_equal(shown[0], np.reshape(list(seen.values()), (4, -1)))
        total += crew.reward.sum()
        if not theirs.agents:
            theirs.reset()
    assert total > 10


def test_it_takes_options_and_lessons_and_resumes_exactly(tmp_path):
    settings = {"num_envs": 4, "rollout_steps": 16, "schedule_steps": 256, "quiet": True}
    settings |= {"env.max_steps": 10, "curriculum.prize": [{"value": 3.0}]}
    whole = surefoot.train(EXAMPLE, tmp_path / "whole", steps=256, **settings)
    surefoot.train(EXAMPLE, tmp_path / "halves", steps=128, **settings)
    halves = surefoot.resume(tmp_path / "halves", steps=256, quiet=True)
    first, second = (find_checkpoint(run).weights("crew") for run in (whole, halves))
    assert all(first[name].equal(second[name]) for name in first)
    scores = surefoot.evaluate(whole, episodes=20)
    assert (scores["length"], scores["return"]) == (10, pytest.approx(3 * scores["metrics"]["put_out"]))
    assert scores["return"] > 0


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"env.sise": 3}, "Did you mean env.size"),
        ({"env.size": "big"}, "env.size=big"),
        ({"curriculum.size": [{"value": 3}]}, "are prize"),
    ],
)
def test_bad_options_are_refused(settings, complaint, tmp_path):
    with pytest.raises(surefoot.UsageError, match=complaint):
        surefoot.train(EXAMPLE, tmp_path / "run", **settings)


def test_images_are_drawn_by_pixel_and_endings_are_settled():
    env = small_env(Cameras, 2)
    first, second = env.groups
    env.reset()
    rows, columns = np.indices((SIDE, SIDE + 1))
    depth = second.observations["image:depth"][1, 0, 0]
    assert depth == pytest.approx(env.s.light[1] + rows + 100 * columns + 10_000, abs=1e-2)
    play(env, 2)
    assert (first.truncated.all(), first.acting.any(), env.truncated.any()) == (True, False, False)
    assert first.final_observations["image:colour"][0, 0, 5, 0].tolist() == [0, 7, 0]
    play(env, 1)
    assert (env.terminated.all(), second.terminated.all(), first.terminated.any()) == (True, True, False)
    assert (second.final_observation[0].item(), second.observation[0].item()) == (3, 0)
    assert (second.final_action_mask[0, 0].tolist(), second.action_mask[0, 0].tolist()) == ([1, 0, 0], [1, 1, 0])
    assert (env.metrics["ticks"].tolist(), first.acting.all()) == ([3, 3], True)
    assert np.array_equal(second.reward, second.action[..., 0])


@pytest.mark.slow
def test_an_env_with_images_passes_the_check_and_trains(tmp_path):
    surefoot.check_env(Cameras, steps=7)
    run = surefoot.train(Cameras, tmp_path / "run", steps=1, num_envs=2, rollout_steps=8, quiet=True)
    assert surefoot.evaluate(run, episodes=2)["length"] == 3


OWN = """\
import math, random
import numpy as np
import surefoot
from gymnasium import spaces

def helper(s, e, a):
    {line}

def begin(s, o, e):
    s.x[e, 0] = 0

def move(s, o, e, a):
    helper(s, e, a)

class Own(surefoot.CompiledEnv):
    reset_phases, step_phases = {phases}

    def __init__(self, options, setup):
        super().__init__(setup, [surefoot.Group("agent", 2, spaces.Box(-9, 9, (1,)), spaces.Discrete(2))])
        {declaration}
"""


def own(folder, line="pass", phases="(begin,), (move,)", declaration="self.declare(options, x=self.zeros(2))"):
    (folder / "own.py").write_text(OWN.format(line=line, phases=phases, declaration=declaration))
    return f"{folder / 'own.py'}:Own"


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("s.y[e, a] = 1", "s has no array y"),
        ("s.x[e, a] = np.zeros(3)[0]", "makes an array"),
        ("s.x[e, a] = [1, 2][a]", "makes an array"),
        ("s.x[e, a / 2] = 1", "setitem"),
        ("s.x[e, a] = speed", "speed is not defined"),
        ("s.x[e, a] = math.sqr(2)", "math.sqr is not defined"),
        ("s.x[e] = s.x[e] + 1", "makes an array"),
        ("s.x = 3", "it replaces x"),
        ("begin(s, e)", "missing a required argument"),
        ("s.x[e, a] = np.random.rand()", "global random generator"),
        ("s.x[e, a] = random.random()", "global random generator"),
    ],
)
def test_a_rule_that_does_not_compile_is_shown_by_its_line(line, reason, tmp_path):
    with pytest.raises(surefoot.UsageError, match=reason) as refusal:
        surefoot.train(own(tmp_path, line), tmp_path / "run")
    assert f"own.py:7   {line}" in str(refusal.value)
    assert len(str(refusal.value).splitlines()) == 3
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"line": "helper(s, e, a)"}, "calls itself"),
        ({"phases": "(begin), (move,)"}, "reset_phases should be a tuple"),
        ({"phases": "(begin,), (lambda s, e: 0,)"}, r"should take \(s, o, e\)"),
        ({"phases": "(begin,), (surefoot.over('x')(lambda s, o, e, a, r, c: 0),)"}, "runs over x"),
        ({"declaration": "pass"}, "must end with self.declare"),
        ({"declaration": "self.declare(options, x=np.zeros(5))"}, "goes in tables"),
        ({"declaration": "self.declare(options, x=[1])"}, "x is a list"),
        ({"declaration": "self.declare(options, reward=self.zeros())"}, "s.reward would be both"),
        ({"declaration": "1 / 0"}, "own.py:20"),
    ],
)
def test_other_mistakes_are_named(change, complaint, tmp_path):
    with pytest.raises(surefoot.UsageError, match=complaint):
        surefoot.train(own(tmp_path, **change), tmp_path / "run")


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        ({"line": "s.x[e, a + 1] = 1"}, "env 0, agent 1, the index 2 is outside axis 1 of s.x"),
        ({"line": "s.reward[e, a] = s.x[e][a - 1]"}, "the index -1 is outside"),
        ({"line": "s.x[0, a] = 1"}, "reaches into env 0"),
        (
            {"line": "s.x[e, a] = s.x[e, 1 - a] + 1"},
            "reads a cell of s.x that the same phase writes for env 0, agent 0",
        ),
        ({"line": "s.x[e, 0] = a"}, "writes too"),
        ({"line": "s.x[e, a] = surefoot.uniform(s.streams, e, 0, 1)"}, "draws random numbers"),
        ({"line": "s.reward[e, a] = 0", "phases": "(move,), (move,)"}, "describes the step before"),
    ],
)
def test_the_check_finds_what_compiled_rules_pass_over(change, finding, tmp_path, command):
    status, output, _ = command("check", own(tmp_path, **change))
    assert status == 3
    assert finding in " ".join(output.split())
    assert f"own.py:7   {change['line']}" in output


def test_agents_may_all_write_the_same_value_and_the_last_to_end_ends_the_env(tmp_path):
    source = own(tmp_path, "s.x[e, 0] = s.truncated[e, a] = True")
    surefoot.check_env(source, steps=5)
    env = small_env(source)
    env.reset()
    env.step()
    assert (env.truncated.all(), env.terminated.any()) == (True, False)


def test_a_nan_is_reported_as_in_any_env(tmp_path):
    with pytest.raises(surefoot.EnvError, match="The reward was NaN"):
        surefoot.check_env(own(tmp_path, "s.reward[e, a] = s.x[e, a] / s.x[e, a]"), steps=3)


PLAY = """
from tests.envs.simulators import Cameras
from examples.own_kernel import Wildfire
from tests.presets import small_env
from surefoot.envs.contract import act_at_random
import numpy as np

def played(kind, **settings):
    env, random, seen = small_env(kind, 2, **settings), np.random.default_rng(0), {}
    env.reset()
    for step in range(4):
        act_at_random(env, random)
        env.step()
        seen |= {f"{kind.__name__}/{step}/{name}": array.copy() for name, array in env.arrays().items()}
    return seen, type(env._launcher).__name__

(first, _), (second, launcher) = played(Cameras), played(Wildfire, env={"max_steps": 3})
"""


@pytest.mark.slow
def test_they_agree_with_the_cpu_under_the_cuda_simulator(tmp_path):
    saving = f"np.savez({str(tmp_path / 'played')!r}, **first, **second); print(launcher)"
    assert python("-c", PLAY + saving, NUMBA_ENABLE_CUDASIM="1").strip() == "CudaLauncher"
    exec(PLAY, here := {})
    assert_same_play(dict(np.load(tmp_path / "played.npz")), here["first"] | here["second"])


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Cameras, Wildfire])
def test_they_compile_to_ptx(kind, monkeypatch):
    from numba.cuda.cudadrv import nvvm

    from surefoot.envs.kernels.cuda import entry

    if not nvvm.is_available():
        pytest.skip("there is no CUDA toolkit")
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=(9, 0)))
    env = small_env(kind)
    signature = tuple(map(numba.typeof, (env.s, env.o, env.terminated, 0, 0)))
    for phase in {*env.step_phases, *env.reset_phases}:
        assert ".entry" in cuda.compile_ptx(entry(phase, pixels_of(phase, env.s)), signature, cc=(9, 0))[0]


@pytest.mark.slow
def test_a_second_process_finds_the_kernels_in_the_disk_cache(tmp_path):
    script = """
        from examples.own_kernel import Wildfire
        from tests.presets import small_env
        print(sum(len(entry.stats.cache_hits) for entry, _ in small_env(Wildfire)._launcher._entries.values()))
    """
    hits = [python("-c", textwrap.dedent(script), NUMBA_CACHE_DIR=str(tmp_path)).strip() for _ in range(2)]
    assert hits == ["0", "2"]


@pytest.mark.slow
def test_the_example_learns(tmp_path):
    run = surefoot.train(EXAMPLE, tmp_path / "run", steps=100_000, num_envs=32, quiet=True)
    assert surefoot.evaluate(run)["return"] > 15  # Random play puts out 5 fires.
