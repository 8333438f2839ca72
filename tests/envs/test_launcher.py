import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba import cuda

from surefoot.envs.kernels import launcher
from surefoot.envs.kernels.phases import pixels_of
from surefoot.envs.kernels.streams import below, new_streams, uniform
from surefoot.errors import UsageError
from tests.presets import COMPILED, assert_same_play, play, small_env

ROOT = Path(__file__).parents[2]
SIMULATE = """
import sys, numpy
from tests.presets import COMPILED, play, small_env
for preset in COMPILED:
    env = small_env(preset, 2)
    assert type(env._launcher).__name__ == "CudaLauncher"
    numpy.savez(f"{sys.argv[1]}/{preset}", **play(env, 4))
"""


def python(*arguments, cwd=ROOT, **variables):
    result = subprocess.run([sys.executable, *arguments], cwd=cwd, env=os.environ | variables, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout.decode()


@pytest.mark.slow
def test_kernels_agree_with_the_cpu_under_the_cuda_simulator(tmp_path):
    python("-c", SIMULATE, tmp_path, NUMBA_ENABLE_CUDASIM="1")
    for preset in COMPILED:
        assert_same_play(dict(np.load(tmp_path / f"{preset}.npz")), play(small_env(preset, 2), 4))


@pytest.mark.parametrize(
    "preset", [pytest.param(name, marks=[pytest.mark.slow] * (name != "cartpole")) for name in COMPILED]
)
def test_kernels_compile_to_ptx(preset, monkeypatch):
    from numba.cuda.cudadrv import nvvm

    from surefoot.envs.kernels.cuda import entry

    if not nvvm.is_available():
        pytest.skip("there is no CUDA toolkit")
    monkeypatch.setattr(
        "numba.cuda.dispatcher.get_current_device", lambda: type("H100", (), {"compute_capability": (9, 0)})
    )
    env = small_env(preset)
    signature = tuple(map(numba.typeof, (env.s, env.o, env.terminated, 0, 0)))
    for phase in {*env.step_phases, *env.reset_phases, *env.scripted_phases}:
        assert ".entry" in cuda.compile_ptx(entry(phase, pixels_of(phase, env.s)), signature, cc=(9, 0))[0]


@pytest.mark.packages
def test_numba_cuda_compiles_links_and_launches_each_preset_on_torchs_stream():
    if not (found := importlib.util.find_spec("numba_cuda")):
        pytest.skip("`make test-packages` installs numba-cuda")
    assert python("-m", "tests.envs.cuda_driver", Path(found.origin).parents[1]).split() == COMPILED


def test_without_a_compiler_the_message_gives_the_command(monkeypatch):
    from surefoot.envs.kernels.cuda import CudaLauncher

    monkeypatch.setattr("numba.cuda.cudadrv.nvvm.is_available", lambda: False)
    monkeypatch.setattr("torch.version.cuda", "12.8")
    with pytest.raises(UsageError, match=r'pip install "numba-cuda\[cu12\]"'):
        CudaLauncher(())


def test_threads_change_nothing(monkeypatch):
    monkeypatch.setattr(launcher, "MIN_ROWS_PER_THREAD", 1)
    one, three = (play(small_env("tag", 7, threads=threads), 120) for threads in (1, 3))
    assert all(np.array_equal(one[name], three[name]) for name in one)


def test_the_disk_cache_is_used_and_follows_edits_to_a_constant_in_another_file(tmp_path):
    (tmp_path / "main.py").write_text(
        "import numpy as np\nfrom surefoot.envs.kernels import launcher\nfrom helper import number\n"
        "def fill(s, o, e):\n    s[e] = number()\n"
        "out = np.zeros(1)\nlauncher.CpuLauncher(out, 1).run((fill,), 0, np.ones(1, bool), range(1))\n"
        "print(out[0], len(launcher._cpu_entry((fill,), (None,)).stats.cache_hits))"
    )
    (tmp_path / "helper.py").write_text("from constants import NUMBER\ndef number():\n    return NUMBER\n")
    printed = []
    for number in (1, 1, 22):
        (tmp_path / "constants.py").write_text(f"NUMBER = {number}\n")
        printed.append(python("main.py", cwd=tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache")).strip())
    assert printed == ["1.0 0", "1.0 1", "22.0 0"]


def test_streams_are_uniform_independent_and_the_same_in_any_batch():
    streams = new_streams(3, 4)
    draws = np.array([[uniform(streams, e, 0, 1) for _ in range(4000)] for e in range(4)])
    assert np.abs(np.sort(draws) - np.linspace(0, 1, 4000)).max() < 0.03
    assert np.abs(np.corrcoef([*draws, np.roll(draws[0], 1)]) - np.eye(5)).max() < 0.06
    assert uniform(new_streams(3, 100), 2, 0, 1) == draws[2, 0]
    assert {below(streams, 0, 3) for _ in range(100)} == {0, 1, 2}


def test_a_kernel_runs_where_no_cache_can_be_written(monkeypatch):
    def read_only(locator):
        raise PermissionError

    def double(x):
        return 2 * x

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", read_only)
    with pytest.raises(RuntimeError, match="no locator"):
        numba.njit(double, cache=True)
    assert launcher.kernel(double)(21) == 42
