"""Launches each compiled preset through numba-cuda's own dispatcher, compiler and linker. Only the driver is pretended.

It changes libraries for good, so it is a program: python -m tests.envs.cuda_driver NUMBA_CUDAS_FOLDER [PRESET ...]
"""

import contextlib
import math
import re
import site
import sys
from types import SimpleNamespace

site.addsitedir(sys.argv[1])  # Its .pth file puts it in the place of Numba's own target.
site.getsitepackages = lambda: [sys.argv[1]]  # Where it looks for the compiler.

import numpy as np  # noqa: E402
import torch  # noqa: E402
from numba.cuda import codegen, dispatcher  # noqa: E402
from numba.cuda.cudadrv import devices, driver  # noqa: E402

from surefoot.envs.kernels.cuda import CudaLauncher  # noqa: E402
from surefoot.envs.kernels.phases import is_per_agent, pixels_of  # noqa: E402
from tests.presets import COMPILED, small_env  # noqa: E402

H100 = SimpleNamespace(compute_capability=(9, 0), id=0)
PARAMETER_BYTES, BLOCK_THREADS = 32_764, 1024
launches = []


class Context:
    """It has no other methods, so a launch that allocated, copied or waited would fail."""

    device = H100

    def create_external_stream(self, pointer):
        return driver.Stream(driver.binding.CUstream(pointer), external=True)


class Resident:
    """A host array that passes for a tensor on the device."""

    device = torch.device("cuda:0")

    def __init__(self, array):
        self.array = array
        self.__cuda_array_interface__ = array.__array_interface__ | {"version": 2}

    def __len__(self):
        return len(self.array)


def load(library):
    assert library.get_cubin(H100.compute_capability).code
    return SimpleNamespace(
        kernel=library.get_asm_str(H100.compute_capability), module=SimpleNamespace(initialized=True)
    )


def launch(stream, config, ptx, *arguments):
    declared = re.search(r"\.entry \S+\((.*?)\)", ptx, re.DOTALL)[1]
    bits = [int(size) for size in re.findall(r"\.param \.[bfsu](\d+)", declared)]
    assert bits == [{bool: 8, int: 64}.get(type(each)) or 8 * memoryview(each).nbytes for each in arguments]
    assert sum(bits) <= 8 * PARAMETER_BYTES
    assert math.prod(config.block) <= BLOCK_THREADS
    launches.append(
        (int(stream.handle), math.prod(config.grid + config.block), {x for x in arguments if isinstance(x, int)})
    )


def check(preset):
    env = small_env(preset, 70)
    launcher, agents = CudaLauncher(type(env.s)(*map(Resident, env.s))), env.everyone.agents
    mask, phases = np.ones(70, bool), (*env.reset_phases, *env.step_phases, *env.scripted_phases)
    for stream in (0, 0xF00D):  # A graph is captured on a stream of its own.
        launches.clear()
        torch.cuda.current_stream = lambda stream=stream: SimpleNamespace(cuda_stream=stream)
        launcher.run(phases, env.o, Resident(mask), range(agents))
        for phase, (used, threads, numbers) in zip(phases, launches, strict=True):
            image = pixels_of(phase, env.s)
            rows = 70 * (agents if is_per_agent(phase) else 1) * (math.prod(image.shape(env.s)) if image else 1)
            assert used == stream
            assert rows <= threads < rows + BLOCK_THREADS
            assert {array.ctypes.data for array in (*env.s, mask) if array.size} <= numbers
    print(preset)


if __name__ == "__main__":
    devices._runtime.get_or_create_context = lambda number: Context()
    devices._runtime.ensure_context = contextlib.nullcontext
    codegen.CUDACodeLibrary.get_cufunc, dispatcher.launch = load, launch
    for name in sys.argv[2:] or COMPILED:
        check(name)
