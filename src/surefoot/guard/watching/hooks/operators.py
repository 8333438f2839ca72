"""Hooks on torch's operators, in three tiers, so that a healthy program pays only for what it needs.

    quiet   always         risky operators' results, a first layer's input, infinite constants, float16
    wary    from the first mask or float16 on     the few operators at which those go wrong
    alert   while there is an unexpected bad number to follow     the operators that merely pass numbers on

`Tensor.__getitem__` is never wrapped: that makes CPython treat tensors as sequences, which breaks `torch.tensor`.
"""

import math
import sys
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.nn import Parameter

from surefoot.guard import values
from surefoot.guard.evidence import frames, operator_names
from surefoot.guard.evidence.call_sites import CallSite
from surefoot.guard.evidence.fast_check import limits, within
from surefoot.guard.evidence.history import ScaleFault
from surefoot.guard.evidence.operator_names import Operator, operator_for
from surefoot.guard.evidence.tracker import Applied
from surefoot.guard.evidence.trails import MAX_SAVED_NUMBERS, Trail
from surefoot.guard.values import HUGE, INF, PLAIN, readable, waits
from surefoot.guard.watching.hooks.context import HookContext
from surefoot.guard.watching.hooks.tiers import Tier

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

_THOROUGH_UPDATES = 3
_CALM_UPDATES = 48  # before leaving the alert tier: switching is not free, so it should not flap
_ORDINARY_INPUT = 1e4
_HALF = torch.float16


class OperatorHooks:
    def __init__(self, context: HookContext) -> None:
        self._context = context
        self._tracker, self._history = context.tracker, context.history
        self._quiet, self._wary, self._alert = (Tier(names, self._wrap) for names in operator_names.TIERS)
        self._finite, self._ordinary = limits(math.inf), limits(_ORDINARY_INPUT)
        self._half_limits = limits(math.inf, (_HALF,))
        self._following = False  # the alert tier is in
        self._thorough = False  # every wrapped operator's result is checked, whatever its inputs
        self._masked = False  # a deliberate infinity has been seen
        self._last_alarm = self._last_tag = 0
        self._masks: dict[tuple[int, int], tuple[Trail, None]] = {}  # the tag for each place that writes one
        self._hidden: set[int] = set()  # weights of layers that are fed by other layers
        self._noise: Callable[[], Any] = lambda: None
        self.weights: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()  # of the layers seen
        self._known_weights: set[int] = set()
        self.last_softmax: tuple[Arguments, Keywords, Tensor, int] | None = None  # with its result's version

    def install(self) -> None:
        patches = self._context.patches
        for tier in (self._quiet, self._wary, self._alert):
            patches.on_undo(tier.remove)
        self._quiet.install()
        for name in ("randn", "randn_like"):
            patches.wrap(torch, name, self._wrap_noise)
        patches.set(Tensor, "__init__", self._constructed())
        self._tracker.on_tag = self._follow_closely
        self._tracker.ledger.on_event = self._heard_of

    def be_thorough(self) -> None:
        """Something is about to overflow, or already has: check everything for the next few updates."""
        self._thorough, self._last_alarm = True, self._tracker.ledger.update
        self._follow_closely()

    def updated(self) -> None:
        update = self._tracker.ledger.update
        self._thorough = self._thorough and update <= self._last_alarm + _THOROUGH_UPDATES
        calm = not self._thorough and update > self._last_tag + _CALM_UPDATES
        if self._following and calm and not self._tracker.has_tags:
            self._alert.remove()
            self._following = False

    def _heard_of(self, trail: Trail) -> None:
        if trail.masks:
            self._masked = True
            self._raise(self._wary)
        elif trail.unexpected or (trail.operator == "constant" and not trail.habitual):
            self.be_thorough()

    def _follow_closely(self) -> None:
        self._last_tag = self._tracker.ledger.update
        self._following = self._raise(self._wary) and self._raise(self._alert)

    def _raise(self, tier: Tier) -> bool:
        if allowed := self._context.installed and not self._context.options.trace:
            tier.install()
        return allowed

    # The wrappers run for every operator, so each does the least that rules out the need for a closer look.

    def _wrap(self, operator: Operator, original: Callable[..., Any]) -> Callable[..., Any]:
        if operator.risky:
            return self._wrap_risky(operator, original)
        return self._wrap_layer(operator, original) if operator.layer else self._wrap_ordinary(operator, original)

    def _wrap_risky(self, operator: Operator, original: Callable[..., Any]) -> Callable[..., Any]:
        context, finite, steep = self._context, self._finite, operator.steep
        softmax = operator.name == "softmax"
        powers = operator.name == "pow"

        def call(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if context.busy or is_dynamo_compiling():
                return result
            smooth = not steep or (powers and args and type(args[-1]) is int and args[-1] > 0)
            if self._following or not within(result, finite) or (not smooth and result.requires_grad):
                context.shield(self._look, operator, args, kwargs, result)
            elif softmax and args:
                self._keep_softmax(args, kwargs, result)
            return result

        def call_in_place(*args: Any, **kwargs: Any) -> Any:
            if context.busy or is_dynamo_compiling():
                return original(*args, **kwargs)
            before = context.shield(_before_writing, args) or args
            result = original(*args, **kwargs)
            context.shield(self._look, operator, before, kwargs, result)
            return result

        return call_in_place if operator.in_place else call

    def _wrap_layer(self, operator: Operator, original: Callable[..., Any]) -> Callable[..., Any]:
        context, hidden, known, ordinary = self._context, self._hidden, self._known_weights, self._ordinary

        def call(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if context.busy or len(args) < 2 or is_dynamo_compiling():
                return result
            data, weight = args[0], id(args[1])
            if weight not in hidden and (weight not in known or not within(data, ordinary) or data.requires_grad):
                context.shield(self._look_at_input, operator, args)
            if self._following or (getattr(result, "dtype", None) is _HALF and not within(result, self._finite)):
                context.shield(self._follow, operator, args, kwargs, result)
            return result

        return call

    def _wrap_ordinary(self, operator: Operator, original: Callable[..., Any]) -> Callable[..., Any]:
        context, finite, masks, attribute = self._context, self._finite, self._masks, self._tracker.attribute
        multiplies = operator.name == "mul"
        arithmetic = operator.name in operator_names.ARITHMETIC
        keeps_masks = operator.name == "sub"
        spoils_masks = operator.name in operator_names.SPOIL_MASKS
        writes = operator.name in operator_names.WRITERS

        def call(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if context.busy or is_dynamo_compiling():
                return result
            target = result
            if type(target) is not Tensor:
                if result is None and args:  # an assignment
                    target = args[0]
                elif isinstance(result, tuple):
                    target = result[0]
                if type(target) not in PLAIN:
                    return result
            if arithmetic and len(args) == 2:
                first, second = args
                if multiplies and (first is second or (noise := self._noise()) is first or noise is second):
                    context.shield(self._look_at_product, operator, args, target)
                elif target.ndim == 2 and getattr(first, "ndim", 0) + getattr(second, "ndim", 0) == 3:
                    context.shield(context.symptoms.combined, first, second, target)
            inputs = (*args, *kwargs.values()) if kwargs else args
            for part in inputs:
                if type(part) is not Tensor and isinstance(part, float) and part - part:  # NaN, if it is not finite
                    caller = sys._getframe(1)
                    place = id(caller.f_code), caller.f_lasti
                    if writes and part == part and not self._following and place in masks:
                        context.shield(_tag_mask, target, attribute, masks[place])
                    else:
                        context.shield(self._look_at_constant, operator, args, kwargs, target, place)
                    return result
            follow = self._following
            if not follow and (target.dtype is _HALF or (spoils_masks and self._masked)):
                follow = not within(target, finite) and not (keeps_masks and self._passes_mask(args, target))
            if follow:
                context.shield(self._follow, operator, args, kwargs, target)
            return result

        return call

    def _passes_mask(self, args: Arguments, result: Tensor) -> bool:
        """Hand a mask's tag on, if that is all there is to do. At every step one passes through a normalisation."""
        if self._following or not args or type(args[0]) is not Tensor or waits(result) or result.dtype is _HALF:
            return False
        try:
            tag = getattr(args[0].untyped_storage(), self._tracker.attribute, None)
            if passes := tag is not None and tag[1] is None and torch.equal(result, result):
                setattr(result.untyped_storage(), self._tracker.attribute, tag)
        except RuntimeError:  # sparse, or inside vmap: it has no storage
            return False
        return passes

    def _look(self, operator: Operator, args: Arguments, kwargs: Keywords, result: Any) -> None:
        result = result[0] if isinstance(result, tuple) and result else result
        if operator.name == "log_softmax" and type(result) is Tensor and self._passes_mask(args, result):
            return
        if not readable(result) or _is_recording():
            return
        if result.dtype is _HALF and not self._history.float16:
            self._history.float16 = True
            self._finite.update(self._half_limits)  # the fast check passed no float16, so that the first got here
            self._raise(self._wary)
        if operator.name == "softmax" and args and result.numel() <= MAX_SAVED_NUMBERS:
            self._keep_softmax(args, kwargs, result)
        if not self._context.options.trace and (operator.name != "empty" or _allocated_by_user(result)):
            self._tracker.check(Applied(operator, args, kwargs, result))

    def _keep_softmax(self, args: Arguments, kwargs: Keywords, result: Tensor) -> None:
        """So that it can be run again, if a sampler finds its result impossible."""
        if result.requires_grad:
            args, result = (args[0].detach(), *args[1:]), result.detach()
        self.last_softmax = args, kwargs, result, -1 if result.is_inference() else result._version

    def _look_at_constant(
        self, operator: Operator, args: Arguments, kwargs: Keywords, result: Tensor, place: Any
    ) -> None:
        """An operator was given NaN or inf as a plain number."""
        if not readable(result) or _is_recording() or self._context.options.trace:
            return
        applied = Applied(operator, args, kwargs, result)
        constant = next(part for part in applied.inputs() if isinstance(part, float) and part - part)
        if operator.name in operator_names.WRITERS and math.isinf(constant):
            trail = self._tracker.trail_of_input(applied, constant, INF)
            if trail.masks and trail.parent is None:
                self._masks[place] = trail, None
                if not self._following:
                    return _tag_mask(result, self._tracker.attribute, self._masks[place])
        self._follow(operator, args, kwargs, result, suspect=True)

    def _follow(
        self, operator: Operator, args: Arguments, kwargs: Keywords, result: Any, suspect: bool = False
    ) -> None:
        """An ordinary operator that may have been given a bad number."""
        result = result[0] if isinstance(result, tuple) and result else result
        if not readable(result) or (within(result, self._finite) and operator.linear):
            return
        applied = Applied(operator, args, kwargs, result)
        if operator.name in ("assign", "fill") and args[0] is result and result.dtype is not _HALF:
            # Only what is written matters, and the buffer may be large.
            written = args[-1] if len(args) > 1 else next(iter(kwargs.values()), None)
            if not (isinstance(written, Tensor) and waits(written)):
                if (kind := values.flaw(written)) and not self._context.options.trace:
                    self._tracker.examine(applied, kind)
                return
            if not self._tracker.suspects(Applied(operator, (written,), {}, result)):
                return
        # These also spoil an infinity that indexing has stripped of its tag.
        spoils = operator.name in operator_names.SPOIL_MASKS
        if suspect or spoils or self._thorough or result.dtype is _HALF or self._tracker.suspects(applied):
            self._look(operator, args, kwargs, result)

    def _look_at_input(self, operator: Operator, args: Arguments) -> None:
        data, weight = args[:2]
        if not readable(data) or _is_recording():
            return
        if type(weight) is Parameter:
            if id(weight) not in self.weights:
                self.weights[id(weight)] = weight
                for table in (self._known_weights, self._hidden):  # an id is only good while its object lives
                    weakref.finalize(weight, table.discard, id(weight)).atexit = False
                self._known_weights.add(id(weight))
                if not waits(weight) and values.flaw(args[1:3]):
                    self.be_thorough()
            if data.requires_grad:
                self._hidden.add(id(weight))
        if not data.requires_grad:
            site = self._tracker.ledger.call_sites.here(operator.name) if waits(data) else None
            self._tracker.when_read(data, partial(self._judge_input, data, site))

    def _judge_input(self, data: Tensor, site: CallSite | None, low: float, high: float) -> None:
        self._history.saw_input(max(-low, high))
        kind, tracker = values.flaw_of(low, high), self._tracker
        if kind or (max(-low, high) > HUGE and self._history.input_leaps > 1):
            self.be_thorough()
        if kind and site:  # it was queued, and the layer ran before anyone knew, so its step is added now
            trail = tracker.trail_of(data, kind, site)
            trail = tracker.ledger.step(trail, "linear", site.origin, kind, role="layer")
            tracker.graph_trails[trail] = None

    def _look_at_product(self, operator: Operator, args: Arguments, result: Tensor) -> None:
        """A square, which can overflow; or scale * noise, which is how a Gaussian is sampled by hand."""
        if args[0] is args[1]:
            self._look(operator, args, {}, result)
        elif not _is_recording():
            scale = args[1] if self._noise() is args[0] else args[0]
            self.look_at_scale(scale)

    def look_at_scale(self, scale: Any) -> None:
        """Remember a scale that is out of range. It is no harm yet, but it explains one that follows."""
        if not readable(scale):
            return
        tracker, kept = self._tracker, scale.detach()
        origin = frames.user_line() if waits(scale) else None

        def judge(low: float, high: float) -> None:
            if low < 1e-9 or high > HUGE:
                line, fault = origin or frames.user_line(), self._history.scale_fault
                if fault is None or fault.update != tracker.ledger.update:
                    self._history.scale_fault = ScaleFault(low, high, origin=line, update=tracker.ledger.update)
                if high > HUGE:
                    self.be_thorough()
                if high == math.inf and (trail := tracker.tagged(kept)):
                    tracker.tag(kept, tracker.ledger.step(trail, "scale", line, INF, "scale"))

        tracker.when_read(kept, judge)

    def _wrap_noise(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if not is_dynamo_compiling():
                self._noise = weakref.ref(result)
            return result

        return call

    def _constructed(self) -> Callable[..., None]:
        def __init__(tensor: Tensor, *args: Any, **kwargs: Any) -> None:
            # torch.Tensor(data) and torch.Tensor(3, 4): a type cannot be wrapped, but its __init__ can be set.
            if not (is_dynamo_compiling() or self._context.busy) and type(tensor) is Tensor and args:
                path = "torch.empty" if isinstance(args[0], int | torch.Size) else "torch.tensor"
                self._context.shield(self._look, operator_for(path), args, {}, tensor)

        return __init__


def _is_recording() -> bool:
    """Whether operators are being recorded into a graph, which ours must stay out of."""
    return is_compiling() or torch._C._get_tracing_state() is not None


def _tag_mask(tensor: Tensor, attribute: str, tag: tuple[Trail, None]) -> None:
    try:
        setattr(tensor.untyped_storage(), attribute, tag)
    except RuntimeError:  # sparse, or inside vmap: it has no storage
        return


def _before_writing(args: Arguments) -> Arguments:
    """The arguments of an in-place operator, with a copy of the one that it is about to overwrite."""
    if not (args and readable(args[0])) or args[0].numel() > MAX_SAVED_NUMBERS or waits(args[0]) or _is_recording():
        return args
    copy = args[0].detach().clone().requires_grad_(args[0].requires_grad)
    vars(copy.untyped_storage()).update(vars(args[0].untyped_storage()))
    return copy, *args[1:]


def _allocated_by_user(tensor: Tensor) -> bool:
    """torch's own layers set what they allocate (except in to_empty), and the system hands out large blocks zeroed."""
    callers = [frame.f_code for frame in frames.stack() if not frames.is_guards(frame.f_code.co_filename)]
    in_to_empty = any(code.co_name == "to_empty" for code in callers)
    by_user = in_to_empty or any(frames.is_users(code.co_filename) for code in callers[:1])
    return by_user and not waits(tensor) and tensor.numel() <= 16 * MAX_SAVED_NUMBERS
