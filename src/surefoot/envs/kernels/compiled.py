"""A `BatchEnv` whose rules the launcher compiles: the base of the built-in simulators, and of a user's own."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numba
import numpy as np
import pydantic
import torch

from surefoot.config.fields import Settings, validate
from surefoot.envs.batch import Array, BatchEnv, Group, Setup
from surefoot.envs.kernels import housekeeping, naming
from surefoot.envs.kernels.launcher import CpuLauncher
from surefoot.envs.kernels.phases import Rule, require_phases
from surefoot.envs.kernels.plain import PlainLauncher
from surefoot.envs.kernels.records import record
from surefoot.envs.kernels.streams import new_streams
from surefoot.envs.matching import differences, key_order
from surefoot.errors import UsageError

MAX_CAPTURED_CHANGES = 32
"""Options that are drawn anew for every update would need a new CUDA graph for each."""
_PHASES = ("step_phases", "reset_phases", "scripted_phases")
_OUTCOMES = ("reward", "team_reward", "terminated", "truncated", "env_terminated", "env_truncated", "winner")
_PER_AGENT = ("action", "action_mask", "reward", "acting", "terminated", "truncated")


class Options(Settings):
    """The base of a simulator's options: a pydantic model that refuses unknown keys."""


class CompiledEnv(BatchEnv):
    """A simulator given as tuples of phases. A subclass is built as `Task(options, setup)`, which calls `declare`.

    The built-in tasks use `bind` instead, with NamedTuples of their own, and write every reward and flag themselves.

    All groups have the same spaces. The rules see them joined along the agent axis, in order, as `self.everyone`.
    """

    Options: ClassVar[type[pydantic.BaseModel]] = Options
    """Its `env.*` keys."""
    step_phases: tuple[Rule, ...]
    """One step, without the reset."""
    reset_phases: tuple[Rule, ...]
    """A new episode. They leave rewards and flags alone, which still describe the step before."""
    scripted_phases: tuple[Rule, ...] = ()
    """Write the scripted player's actions."""
    row_cost = 1
    """What a step of one agent costs, in those of a Tag agent. It decides how many envs are worth a thread."""
    render_fps: float
    """Steps in a second of video."""
    _drawing: Callable[[], Any] | None = None
    _launcher: Any = None

    def __init__(self, setup: Setup, groups: Sequence[Group], **contract: Any) -> None:
        _require_alike(groups)
        on_gpu = setup.device.startswith("cuda")
        self.everyone = replace(groups[0], agents=sum(group.agents for group in groups))
        super().__init__(setup.num_envs, [self.everyone], device=setup.device if on_gpu else None, **contract)
        self.setup = setup
        self.groups = list(groups)
        self.streams = self.to_device(new_streams(setup.seed, setup.num_envs))
        self.team_reward = self.zeros(len(groups))
        """[N, groups], for groups that are `team_rewarded`."""
        self._all, self._restart = ~self.zeros(dtype=bool), self.zeros(dtype=bool)
        self._running_metrics: dict[str, Array] = {}
        self._tables: frozenset[str] = frozenset()
        self._agents: dict[str, range] = {}
        first = 0
        for index, group in enumerate(groups):
            self._agents[group.name] = range(first, first + group.agents)
            self._share_arrays(group, slice(first, first + group.agents))
            group.team_reward = self.team_reward[:, index] if group.team_rewarded else None
            first += group.agents

    def _share_arrays(self, group: Group, agents: slice) -> None:
        for name in (*_PER_AGENT, "final_action_mask"):
            joined = getattr(self.everyone, name)
            setattr(group, name, None if joined is None else joined[:, agents])
        group.observations = {key: array[:, agents] for key, array in self.everyone.observations.items()}
        group.final_observations = {key: array[:, agents] for key, array in self.everyone.final_observations.items()}

    def declare(self, options: pydantic.BaseModel, /, tables: Mapping[str, Any] | None = None, **own: Any) -> None:
        """Give the rules their `s` and `o`, with all that the trainer reads and writes, and the numbers of `options`.

        `own` are more arrays [N, ...] for `s`, which checkpoints hold, and more numbers for `o`. `tables` are arrays of
        any shape that all envs share, and that the rules only read.
        """
        own = {name: value.item() if isinstance(value, np.generic) else value for name, value in own.items()}
        numbers = {name: value for name, value in own.items() if isinstance(value, int | float)}
        carried = {name: self._carried(name, value) for name, value in own.items() if name not in numbers}
        shared = {name: self._placed(name, value) for name, value in (tables or {}).items()}
        self._tables = frozenset(shared)
        self._running_metrics = {name: self.zeros() for name in self.metrics}
        arrays = naming.joined(
            "s",
            ("an array that every env has", self._contract_arrays()),
            ("a part of the observation", naming.observation_arrays(self.everyone)),
            ("a metric", self._running_metrics),
            ("a table", shared),
            ("your array", carried),
        )
        chosen = {name: value for name, value in options if isinstance(value, int | float)}
        constants = naming.joined("o", ("an option", chosen), ("your number", numbers))
        step, reset, scripted = (require_phases(getattr(self, name, None), name) for name in _PHASES)
        self.step_phases = (housekeeping.clear_outcomes, *step, housekeeping.settle_endings)
        self.reset_phases, self.scripted_phases = (housekeeping.admit_agents, *reset), tuple(scripted)
        saved = ("in_episode", *carried, *self._running_metrics)
        self.bind(record("Arrays", arrays), record("Numbers", constants or {"unused": 0}), saved)

    def _contract_arrays(self) -> dict[str, Array]:
        arrays = {name: getattr(self.everyone, name) for name in _PER_AGENT}
        arrays |= {name: getattr(self, name) for name in ("team_reward", "winner", "state", "streams")}
        arrays |= {"env_terminated": self.terminated, "env_truncated": self.truncated}
        arrays["in_episode"] = self.zeros(self.everyone.agents, dtype=bool)
        return {name: array for name, array in arrays.items() if array is not None}

    def _placed(self, name: str, value: Any) -> Array:
        """On this env's device."""
        if isinstance(value, torch.Tensor):
            return value.detach().cpu().numpy() if self.device is None else value.detach().to(self.device)
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf" or not value.ndim:
            raise UsageError(f"declare: {name} is a {type(value).__name__}, and should be an array of numbers.")
        return self.to_device(np.require(value, requirements=["C", "W"]))

    def _carried(self, name: str, value: Any) -> Array:
        array = self._placed(name, value)
        if len(array) != self.num_envs:
            raise UsageError(
                f"declare: {name} has shape {tuple(array.shape)}, and needs a row for each of the {self.num_envs} "
                f"envs, as self.zeros(...) gives it. An array that all envs share goes in tables={{{name!r}: ...}}."
            )
        return array

    def bind(self, arrays: Any, options: Any, saved: Sequence[str]) -> None:
        """Give the rules their `s` and `o`. `saved` names the fields of `s` that carry over between steps."""
        self.s, self.o, self._saved, self._changes = arrays, options, saved, 0
        if self.device is not None or numba.config.ENABLE_CUDASIM:
            from surefoot.envs.kernels.cuda import CudaLauncher

            self._launcher = CudaLauncher(arrays)
        else:
            self._launcher = CpuLauncher(arrays, self.setup.threads, self.row_cost)

    def run_as_python(self) -> PlainLauncher:
        """From now on, run the rules uncompiled and with every index checked. Only for NumPy's arrays."""
        self.close()
        guarded = dict.fromkeys(_OUTCOMES, "which still describes the step before the reset")
        self._launcher = PlainLauncher(self.s, self._tables, {self.reset_phases: guarded})
        return self._launcher

    def launch(self, phases: tuple[Rule, ...], mask: Array = None, agents: range | None = None) -> None:
        """Run phases on the envs where `mask` [N] is true, or on all."""
        if self._launcher is None:
            raise UsageError(f"{type(self).__name__}.__init__ must end with self.declare(options, ...).")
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
            ended = np.logical_or(self.terminated, self.truncated, out=self._restart)
            if np.count_nonzero(self.everyone.truncated):  # An agent's time can run out while its env goes on.
                ended = ended | self.everyone.truncated.any(1)
            if not len(ended := ended.nonzero()[0]):
                return
        else:  # Asking which envs ended would wait for the device.
            torch.logical_or(self.terminated, self.truncated, out=self._restart)
            ended = slice(None)
        for key, array in self.everyone.observations.items():
            self.everyone.final_observations[key][ended] = array[ended]
        if self.everyone.masked:
            self.everyone.final_action_mask[ended] = self.everyone.action_mask[ended]
        for name, array in self._running_metrics.items():
            self.metrics[name][ended] = array[ended]
        if self.state is not None:
            self.final_state[ended] = self.state[ended]
        self.reset(self._restart)

    def play_scripted(self, group: Group) -> None:
        if not self.scripted_phases:
            super().play_scripted(group)
        self.launch(self.scripted_phases, agents=self._agents[group.name])

    def drawing(self) -> Callable[[], Any]:
        """A function that draws the first env's latest step, as a picture [H, W, 3] or as a list of them."""
        raise UsageError(
            f"{type(self).__name__} has no drawing. "
            "Give it a method render() that returns a NumPy array of uint8 [height, width, 3]."
        )

    def render(self) -> Any:
        self._drawing = self._drawing or self.drawing()
        return self._drawing()

    def state_dict(self) -> dict[str, Any]:
        return {"streams": self.streams, **{name: getattr(self.s, name) for name in self._saved}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, array in self.state_dict().items():
            if name not in state or state[name].shape != array.shape:
                raise UsageError(
                    f"The checkpoint holds no array {name} of shape {tuple(array.shape)}: {type(self).__name__} has "
                    "changed since. Start a new run, with init_from=DIR to keep the weights."
                )
            torch.as_tensor(array).copy_(state[name])

    def close(self) -> None:
        if self._launcher is not None:
            self._launcher.close()


def _require_alike(groups: Sequence[Group]) -> None:
    first = groups[0]
    for group in groups[1:]:
        found = [*differences("observation", first.observation_space, group.observation_space)]
        found += differences("action", first.action_space, group.action_space)
        if key_order(first.observation_space) != key_order(group.observation_space):
            found.append("their keys are in another order")
        if first.mask_size != group.mask_size:
            found.append("only one has masks")
        if found:
            raise UsageError(f"A CompiledEnv's groups must be alike, unlike {first.name} and {group.name}: {found[0]}.")
