"""Hooks on torch's operators, in two tiers.

The quiet tier is always on: it checks the results of risky operators and what goes into a first layer, and notices
infinite constants and float16. The second tier wraps the operators that merely pass numbers on, and is installed only
while there is a bad number to follow.

`Tensor.__getitem__` is never wrapped: that makes CPython treat tensors as sequences, which breaks `torch.tensor`.
"""

import weakref
from collections.abc import Callable, Iterator
from functools import partial
from types import BuiltinFunctionType
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.nn import Parameter

from surefoot.guard import frames, values, vocabulary
from surefoot.guard.patches import Patches, StandIn, stand_in
from surefoot.guard.tracker import Applied, waits
from surefoot.guard.trails import MAX_SAVED_NUMBERS, Trail
from surefoot.guard.values import HUGE, PLAIN, readable
from surefoot.guard.vocabulary import Operator, operator_for

if TYPE_CHECKING:
    from surefoot.guard.watcher import Watcher

# Only builtins are wrapped in these modules. Their Python functions end in one, and TorchScript needs their source.
MODULES = {
    "torch": torch,
    "torch.nn.functional": torch.nn.functional,
    "torch.special": torch.special,
    "torch.linalg": torch.linalg,
    "torch._C._nn": torch._C._nn,
    "torch._VF": torch._VF,
}
_RECURRENT = ("lstm", "gru", "rnn_tanh", "lstm_cell", "gru_cell")
_NEVER = {"__len__", "numel", "len", "type", "count_nonzero", "bincount", "norm", "__rmatmul__"}
_CALM_UPDATES = 3
_HALF = torch.float16
_is_tracing = torch._C._get_tracing_state


def _places(names: frozenset[str]) -> Iterator[tuple[Any, str, Operator]]:
    for spelling in (spelling for name in sorted(names) for spelling in vocabulary.spellings(name)):
        if spelling in _NEVER:
            continue
        if callable(getattr(Tensor, spelling, None)):
            yield Tensor, spelling, operator_for(f"torch.Tensor.{spelling}")
        for path, module in MODULES.items():
            if (module is torch._VF) == (spelling in _RECURRENT):
                found = getattr(module, spelling, None) if module is torch._VF else vars(module).get(spelling)
                if isinstance(found, BuiltinFunctionType):
                    yield module, spelling, operator_for(f"{path}.{spelling}")


class OperatorHooks:
    def __init__(self, watcher: "Watcher") -> None:
        self._watcher, self._tracker, self._history = watcher, watcher.tracker, watcher.history
        self._alert = False  # the second tier is installed
        self._thorough_until = -1  # up to this update, every wrapped operator's result is checked
        self._thorough = False
        self._last_alarm = 0
        self._second_tier = Patches()
        self._carriers: list[tuple[Any, str, StandIn]] = []
        self._hidden: set[int] = set()  # weights of layers that are fed by other layers
        self._last_input: Callable[[], Any] = lambda: None
        self._noise: Callable[[], Any] = lambda: None
        self.weights: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()  # of the layers seen
        self.last_softmax: tuple[Applied, int] | None = None  # with its result's version

    def install(self) -> None:
        patches = self._watcher.patches
        quiet = vocabulary.KNOWN - vocabulary.CARRIERS
        for owner, name, operator in list(_places(quiet)):
            patches.wrap(owner, name, partial(self._wrap, operator))
        for name in ("randn", "randn_like"):
            patches.wrap(torch, name, self._wrap_noise)
        patches.set(Tensor, "__init__", self._constructed())
        patches.on_undo(self._second_tier.undo)
        self._tracker.on_tag = self._raise_alert
        self._tracker.ledger.on_event = self._alarm

    def be_thorough(self) -> None:
        """Something is about to overflow, or already has: check everything for the next few updates."""
        self._thorough, self._thorough_until = True, self._tracker.ledger.update + _CALM_UPDATES
        self._raise_alert()

    def updated(self) -> None:
        """Go back down a tier once the reason for it has gone."""
        update = self._tracker.ledger.update
        self._thorough = update <= self._thorough_until
        if self._alert and not (self._thorough or self._history.float16 or self._tracker.has_tags):
            if update > self._last_alarm + 16 * _CALM_UPDATES:  # switching is not free, so do not flap
                self._second_tier.undo()
                self._alert = False

    def _alarm(self, trail: Trail) -> None:
        if trail.unexpected or (trail.kind == values.NAN and trail.operator == "constant" and not trail.habitual):
            self.be_thorough()

    def _raise_alert(self) -> None:
        self._last_alarm = self._tracker.ledger.update
        if self._alert or self._watcher.traces or not self._watcher.installed:
            return
        self._alert = True
        self._carriers = self._carriers or [
            (owner, name, stand_in(owner, name, partial(self._wrap, operator)))
            for owner, name, operator in _places(vocabulary.CARRIERS)
        ]
        for owner, name, replacement in self._carriers:
            self._second_tier.set(owner, name, replacement)

    def _wrap(self, operator: Operator, original: Callable[..., Any]) -> Callable[..., Any]:
        """These run for every operator, so each does the least that decides whether a closer look is needed."""
        watcher, hidden, attribute, shield = self._watcher, self._hidden, self._tracker.attribute, self._watcher.shield
        multiplies, arithmetic = operator.name == "mul", operator.name in vocabulary.ARITHMETIC

        def risky(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or watcher.busy:
                return original(*args, **kwargs)
            before = shield(_before_writing, args) or args if operator.in_place else args
            result = original(*args, **kwargs)
            shield(self._look, operator, before, kwargs, result)
            return result

        def layer(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if not (is_compiling() or watcher.busy) and len(args) > 1:
                if id(args[1]) not in hidden:
                    shield(self._look_at_input, operator, args)
                if self._alert or getattr(result, "dtype", None) is _HALF:
                    shield(self._follow, operator, args, kwargs, result)
            return result

        def ordinary(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if is_compiling() or watcher.busy:
                return result
            target = args[0] if result is None and args else result
            if type(target) not in PLAIN:
                if self._alert:
                    shield(self._follow, operator, args, kwargs, target)
                return result
            if arithmetic and len(args) == 2:
                first, second = args
                if multiplies and (first is second or self._noise() is first or self._noise() is second):
                    shield(self._look_at_product, operator, args, target)
                elif target.ndim == 2 and (getattr(second, "ndim", 2) == 1 or getattr(first, "ndim", 2) == 1):
                    shield(watcher.symptoms.combined, first, second, target)
            suspect = self._thorough or target.dtype is _HALF
            for part in (*args, *kwargs.values()) if kwargs else args:
                if isinstance(part, float):
                    suspect = suspect or part - part  # NaN, which is true, unless it is finite
                elif self._alert and type(part) is not int:
                    suspect = True if arithmetic else suspect or _may_be_tagged(part, attribute)
            if suspect:
                shield(self._follow, operator, args, kwargs, target)
            return result

        return risky if operator.risky else layer if operator.layer else ordinary

    def _look(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        result = result[0] if isinstance(result, tuple) and result else result
        if self._watcher.traces or not readable(result) or _is_tracing():
            return
        if result.dtype is _HALF and not self._history.float16:
            self._history.float16 = True
            self._raise_alert()
        applied = Applied(operator, args, kwargs, result)
        if operator.name == "softmax" and result.numel() <= MAX_SAVED_NUMBERS and args:
            kept = Applied(operator, (args[0].detach(), *args[1:]), kwargs, result.detach())
            self.last_softmax = kept, -1 if result.is_inference() else result._version
        elif operator.name == "empty" and (waits(result) or not _allocated_by_user(result)):
            return
        self._tracker.check(applied)

    def _follow(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        """An ordinary operator that may have been given a bad number."""
        result = result[0] if isinstance(result, tuple) and result else result
        if not readable(result):
            return
        applied = Applied(operator, args, kwargs, result)
        if operator.name in ("assign", "fill") and args[0] is result:
            # Only what is written matters, and the buffer may be large.
            written = args[-1] if len(args) > 1 else next(iter(kwargs.values()), None)
            if isinstance(written, Tensor) and waits(written):
                if not self._tracker.suspects(Applied(operator, (written,), {}, result)):
                    return
            elif (kind := values.flaw(written)) and not self._watcher.traces:
                self._tracker.examine(applied, kind)
                return
            elif result.dtype is not _HALF:
                return
        suspect = self._thorough or result.dtype is _HALF or self._tracker.suspects(applied)
        if suspect or any(isinstance(part, float) and part - part for part in applied.inputs()):
            self._look(operator, args, kwargs, result)
        elif operator.name in vocabulary.ARITHMETIC and not waits(result) and not torch.equal(result, result):
            self._look(operator, args, kwargs, result)  # NaN from an infinity that indexing had stripped of its tag

    def _look_at_input(self, operator: Operator, args: tuple[Any, ...]) -> None:
        data, weight = args[:2]
        if not readable(data) or _is_tracing():
            return
        if type(weight) is Parameter:
            if id(weight) not in self.weights:
                self.weights[id(weight)] = weight
                if not waits(weight) and values.flaw(args[1:3]):
                    self.be_thorough()
            if data.requires_grad:
                self._hidden.add(id(weight))
        if not data.requires_grad and self._last_input() is not data:
            self._last_input = weakref.ref(data)
            if not waits(data):
                self._judge_input(None, *values.tensor_range(data))
            elif not (data.is_cuda and torch.cuda.is_current_stream_capturing()):
                spot = self._tracker.ledger.spots.here(operator.name)
                self._tracker.queue.add(data, partial(self._judge_input, (data, spot)))

    def _judge_input(self, queued: Any, low: float, high: float) -> None:
        if -1e4 < low and high < 1e4:
            return
        self._history.saw_input(max(-low, high))
        kind = values.flaw_of(low, high)
        if kind or (max(-low, high) > HUGE and self._history.input_leaps > 1):
            self.be_thorough()
        if kind and queued:  # the layer ran before anyone knew, so its step is added now
            data, spot = queued
            trail = self._tracker.ledger.step(self._tracker.trail_of(data, kind, spot), "linear", spot.origin, kind, "layer")
            self._tracker.graph_trails[trail] = None

    def _look_at_product(self, operator: Operator, args: tuple[Any, ...], result: Tensor) -> None:
        """A square, which can overflow; or scale * noise, which is how a Gaussian is sampled by hand."""
        if args[0] is args[1]:
            self._look(operator, args, {}, result)
        elif readable(scale := args[self._noise() is args[0]]) and not _is_tracing():
            self._watcher.samplers.look_at_scale(scale)

    def _wrap_noise(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if not is_compiling():
                self._noise = weakref.ref(result)
            return result

        return call

    def _constructed(self) -> Callable[..., None]:
        def __init__(tensor: Tensor, *args: Any, **kwargs: Any) -> None:
            # torch.Tensor(data) and torch.Tensor(3, 4): a type cannot be wrapped, but its __init__ can be set.
            if not (is_compiling() or self._watcher.busy) and type(tensor) is Tensor and args:
                path = "torch.empty" if isinstance(args[0], int | torch.Size) else "torch.tensor"
                self._watcher.shield(self._look, operator_for(path), args, {}, tensor)

        return __init__


def _before_writing(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments of an in-place operator, with a copy of the one that it is about to overwrite."""
    if not (args and readable(args[0])) or args[0].numel() > MAX_SAVED_NUMBERS or waits(args[0]) or _is_tracing():
        return args
    copy = args[0].detach().clone().requires_grad_(args[0].requires_grad)
    vars(copy.untyped_storage()).update(vars(args[0].untyped_storage()))
    return copy, *args[1:]


def _may_be_tagged(value: Any, attribute: str) -> bool:
    if type(value) not in PLAIN:
        return type(value) in (list, tuple, np.ndarray) and len(value) > 0 and isinstance(value[0], Tensor | np.floating)
    try:
        return waits(value) or hasattr(value.untyped_storage(), attribute)
    except (NotImplementedError, RuntimeError):  # sparse, or inside vmap: it has no storage to tag
        return False


def _allocated_by_user(tensor: Tensor) -> bool:
    """torch's own layers set what they allocate, and the system hands out large blocks zeroed."""
    frame = next((each for each in frames.stack() if "surefoot" not in each.f_globals.get("__name__", "")[:8]), None)
    return frame is not None and frames.is_users(frame.f_code.co_filename) and tensor.numel() <= 16 * MAX_SAVED_NUMBERS
