"""The base of the built-in simulators: a `BatchEnv` whose rules the launcher compiles."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numba
import numpy as np
import pydantic
import torch

from surefoot.config.fields import validate
from surefoot.envs.batch import Array, BatchEnv, Group, Setup
from surefoot.envs.kernels.launcher import CpuLauncher, Rule
from surefoot.envs.kernels.streams import new_streams
from surefoot.envs.spaces import VECTOR
from surefoot.errors import UsageError

MAX_CAPTURED_CHANGES = 32
"""Options that are drawn anew for every update would need a new CUDA graph for each."""
_PER_AGENT = ("action", "action_mask", "reward", "acting", "terminated", "truncated")


class CompiledEnv(BatchEnv):
    """A simulator given as lists of phases. A subclass is built as `Task(options, setup)` and ends that with `bind`.

    All groups have the same spaces. The rules see them joined along the agent axis, in order, as `self.everyone`.
    """

    Options: ClassVar[type[pydantic.BaseModel]]
    step_phases: tuple[Rule, ...]
    """One step, without the reset. They write every reward and flag, and the metrics where an episode ends."""
    reset_phases: tuple[Rule, ...]
    """A new episode. They leave rewards, flags and metrics alone, which still describe the step before."""
    scripted_phases: tuple[Rule, ...] = ()
    """Write the scripted player's actions."""
    row_cost = 1
    """What a step of one agent costs, in those of a Tag agent. It decides how many envs are worth a thread."""
    render_fps: float
    """Steps in a second of video."""
    _drawing: Callable[[], Any] | None = None

    def __init__(self, setup: Setup, groups: Sequence[Group], **contract: Any) -> None:
        on_gpu = setup.device.startswith("cuda")
        self.everyone = replace(groups[0], agents=sum(group.agents for group in groups))
        super().__init__(setup.num_envs, [self.everyone], device=setup.device if on_gpu else None, **contract)
        self.setup = setup
        self.groups = list(groups)
        self.streams = self.to_device(new_streams(setup.seed, setup.num_envs))
        self.team_reward = self.zeros(len(groups))
        """[N, groups], for groups that are `team_rewarded`."""
        self._all, self._restart = ~self.zeros(dtype=bool), self.zeros(dtype=bool)
        self._agents: dict[str, range] = {}
        first = 0
        for index, group in enumerate(groups):
            self._agents[group.name] = range(first, first + group.agents)
            self._share_arrays(group, slice(first, first + group.agents))
            group.team_reward = self.team_reward[:, index] if group.team_rewarded else None
            first += group.agents

    def _share_arrays(self, group: Group, agents: slice) -> None:
        for name in _PER_AGENT:
            joined = getattr(self.everyone, name)
            setattr(group, name, None if joined is None else joined[:, agents])
        group.observations = {VECTOR: self.everyone.observation[:, agents]}
        group.final_observations = {VECTOR: self.everyone.final_observation[:, agents]}

    def bind(self, arrays: Any, options: Any, saved: Sequence[str]) -> None:
        """Give the rules their `s` and `o`. `saved` names the fields of `s` that carry over between steps."""
        self.s, self.o, self._saved, self._changes = arrays, options, saved, 0
        self._launcher: Any
        if self.device is not None or numba.config.ENABLE_CUDASIM:
            from surefoot.envs.kernels.cuda import CudaLauncher

            self._launcher = CudaLauncher(arrays)
        else:
            self._launcher = CpuLauncher(arrays, self.setup.threads, self.row_cost)

    def launch(self, phases: tuple[Rule, ...], mask: Array = None, agents: range | None = None) -> None:
        """Run phases on the envs where `mask` [N] is true, or on all."""
        self._launcher.run(phases, self.o, self._all if mask is None else mask, agents or range(self.everyone.agents))

    def prepare(self) -> None:
        for phases in (self.step_phases, self.reset_phases):
            self.launch(phases, ~self._all)

    def capture_key(self) -> Hashable:
        return self.o if self._changes <= MAX_CAPTURED_CHANGES else None

    def set_options(self, options: dict[str, Any]) -> None:
        fields = self.Options.model_fields
        free = [name for name in self.o._fields if name in fields and fields[name].annotation is float]
        if fixed := sorted(options.keys() - free):
            raise UsageError(f"curriculum.{fixed[0]}: the options that can change during a run are {', '.join(free)}.")
        for name, value in options.items():
            if isinstance(value, bool | str):
                raise UsageError(f"curriculum.{name}={value!r}: this option takes a number.")
        only_these: Any = {name: (float, fields[name]) for name in options}
        checked = validate(pydantic.create_model("Options", **only_these), options, "curriculum.")
        before, self.o = self.o, self.o._replace(**checked.model_dump())
        self._changes += self.o != before

    def reset(self, mask: Array = None) -> None:
        self.launch(self.reset_phases, mask)

    def step(self) -> None:
        self.launch(self.step_phases)
        if self.device is None:
            ended = np.logical_or(self.terminated, self.truncated, out=self._restart).nonzero()[0]
            if not len(ended):
                return
        else:  # Asking which envs ended would wait for the device.
            torch.logical_or(self.terminated, self.truncated, out=self._restart)
            ended = slice(None)
        self.everyone.final_observation[ended] = self.everyone.observation[ended]
        if self.state is not None:
            self.final_state[ended] = self.state[ended]
        self.reset(self._restart)

    def play_scripted(self, group: Group) -> None:
        if not self.scripted_phases:
            super().play_scripted(group)
        self.launch(self.scripted_phases, agents=self._agents[group.name])

    def drawing(self) -> Callable[[], Any]:
        """A function that draws the first env's latest step, as a picture [H, W, 3] or as a list of them."""
        raise UsageError(f"{type(self).__name__} has no drawing.")

    def render(self) -> Any:
        self._drawing = self._drawing or self.drawing()
        return self._drawing()

    def state_dict(self) -> dict[str, Any]:
        return {"streams": self.streams, **{name: getattr(self.s, name) for name in self._saved}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, array in self.state_dict().items():
            torch.as_tensor(array).copy_(state[name])

    def close(self) -> None:
        self._launcher.close()
