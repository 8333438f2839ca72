"""The evidence: where each bad number was born (an Event), and the way it has come since (a Trail)."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from surefoot.guard import values
from surefoot.guard.evidence.call_sites import CallSite, CallSites, autograd_lineage
from surefoot.guard.incidents import Origin
from surefoot.guard.values import INF, NAN

MAX_SAVED_NUMBERS = 1 << 18  # of one operand; a larger one is described but not copied
_MAX_SAVED_EVENTS = 16
_MAX_TRAILS = 20_000
_MAX_DEPTH = 48
_HABIT = 3  # a birth that has recurred in more updates than this, all harmless, is probably meant


@dataclass
class Operand:
    """A summary of one input of an operator."""

    shape: tuple[int, ...]
    dtype: str
    low: float
    high: float
    culprit: float | None = None  # the entry that gave the bad result, if the operator works entry by entry
    lineage: tuple[str, ...] = ()
    learned: bool = False  # it depends on weights that are being trained
    is_mask: bool = False  # only 0 and 1
    has_empty_row: bool = False  # -inf all along one axis

    @classmethod
    def unseen(cls, lineage: tuple[str, ...]) -> "Operand":
        """One of NumPy's whose value could not be worked out."""
        return cls((), "unknown", 0.0, 0.0, lineage=lineage)

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    def made_by(self, *operators: str) -> str | None:
        """The closest of these operators among those that made it."""
        return next((word for word in self.lineage if word in operators), None)


def describe(value: Any, lineage: tuple[str, ...] = (), bad: tuple[Any, Any] | None = None) -> Operand | None:
    """`bad` is the shape of the operator's result and the index of its bad entry."""
    if isinstance(value, Tensor) and value.numel() > 16 * MAX_SAVED_NUMBERS:
        return Operand(tuple(value.shape), values.dtype_name(value), *values.value_range(value), lineage=lineage)
    array = values.as_array(value)
    if array is None or isinstance(value, bool):
        return None
    low, high = (float(array.min()), float(array.max())) if array.size else (0.0, 0.0)
    operand = Operand(array.shape, values.dtype_name(value), low, high, lineage=lineage)
    if isinstance(value, Tensor):
        operand.learned = value.requires_grad
        operand.lineage = autograd_lineage(value) + lineage
    operand.is_mask = (low, high) in ((0, 1), (0, 0)) and bool(((array == 0) | (array == 1)).all())
    if low == -math.inf:
        operand.has_empty_row = bool((np.atleast_1d(array) == low).all(-1).any())
    if array.size == 1:
        operand.culprit = low
    elif bad and array.ndim <= len(bad[0]) and all(map(_broadcasts, array.shape[::-1], bad[0][::-1])):
        operand.culprit = float(np.broadcast_to(array, bad[0])[bad[1]])
    return operand


def _broadcasts(size: int, to: int) -> bool:
    return size in (1, to)


@dataclass
class Call:
    """What `surefoot replay` needs to run an operator again."""

    function: str  # such as "torch.log", "aten.div.Tensor" or "numpy.sqrt"
    arguments: Sequence[Any]
    keywords: dict[str, Any] = field(default_factory=dict)

    def copy(self) -> "Call | None":
        """Safe from later writes and free of any graph; None if that would take too much memory."""
        parts = [*self.arguments, *self.keywords.values()]
        if any(isinstance(part, Tensor | np.ndarray) and math.prod(part.shape) > MAX_SAVED_NUMBERS for part in parts):
            return None
        if any(isinstance(part, list | tuple) and any(isinstance(x, Tensor) for x in part) for part in parts):
            return None
        copies = [_copied(part) for part in parts]
        count = len(self.arguments)
        return Call(self.function, copies[:count], dict(zip(self.keywords, copies[count:], strict=True)))


def _copied(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().clone()
    return value.copy() if isinstance(value, np.ndarray) else value


@dataclass
class Event:
    """An operator gave a bad number from sound ones, or turned an infinity into NaN.

    Where no operator was seen, `operator` says what was: "constant", "fill", "empty", "none", "load", "step" (of an
    optimiser), "backward" (a pass, at no known operator), "weight" or "arrival" (bad when first seen).
    """

    operator: str
    kind: str
    site: CallSite
    operands: list[Operand] = field(default_factory=list)
    backward: bool = False
    dtype: str = ""
    shape: tuple[int, ...] | None = None
    index: tuple[int, ...] = ()
    count: int = 0  # of bad entries
    result: str = ""  # the bad entry, as text
    detail: str = ""
    call: Call | None = None
    update: int = 0

    @classmethod
    def of(cls, operator: str, kind: str, site: CallSite, inputs: Sequence[Any], result: Any = None) -> "Event":
        event = cls(operator, kind, site, dtype=values.dtype_name(result))
        bad = None
        if isinstance(result, Tensor | np.ndarray):
            event.shape = tuple(result.shape)
            event.index, event.count = values.first_flaw(result)
            event.result = f"{result[event.index].item()}".replace("nan", NAN) if event.count else ""
            bad = event.shape, event.index
        lineages = [*site.lineages, (), (), ()]
        described = (describe(value, lineage, bad) for value, lineage in zip(inputs[:3], lineages, strict=False))
        event.operands = [operand for operand in described if operand]
        return event

    @property
    def peak(self) -> float:
        return max((operand.peak for operand in self.operands), default=0.0)

    @property
    def learned(self) -> bool:
        return any(operand.learned for operand in self.operands)

    @property
    def zero_divisor(self) -> Operand | None:
        """The operand that was divided by, if it was 0 there."""
        if self.operator not in ("div", "reciprocal", "rsqrt", "addcdiv") or not self.operands or self.backward:
            return None
        divisor = self.operands[-1]
        unplaced = divisor.culprit is None and divisor.low <= 0 <= divisor.high and self.detail != "overflow"
        return divisor if divisor.culprit == 0 or unplaced else None

    @property
    def deliberate(self) -> bool:
        """An infinity that was written out, or made as the log of a mask."""
        logged_mask = self.operator == "log" and any(x.is_mask and not x.learned for x in self.operands)
        logged_mask = logged_mask and not self.operands[0].made_by("softmax", "sigmoid", "div") and not self.site.in_env
        return self.kind == INF and (self.operator == "constant" or logged_mask)


class Trail:
    """One step on a bad number's way. Numbers that take the same way share their steps, so memory stays bounded."""

    __slots__ = "children", "depth", "event", "habit", "kind", "operator", "origin", "parent", "role", "seen", "source"

    def __init__(self, parent: "Trail | None", operator: str, origin: Origin | None, kind: str, role: str) -> None:
        self.parent, self.operator, self.origin, self.kind = parent, operator, origin, kind
        self.role = role  # "layer", "observation", "reward", "scale", "loss", "backward", "unseen" or ""
        self.depth: int = parent.depth + 1 if parent else 0
        self.source: Trail = parent.source if parent else self  # the latest step with an event
        self.event: Event | None = None
        self.habit = 0  # in how many updates the event has happened
        self.seen = 0
        self.children: dict[Any, Trail] = {}

    def steps(self) -> "list[Trail]":
        """From the birth to here."""
        return [*self.parent.steps(), self] if self.parent else [self]

    def events(self) -> list[Event]:
        return [step.event for step in self.steps() if step.event]

    @property
    def habitual(self) -> bool:
        return self.source.habit > _HABIT

    @property
    def masks(self) -> bool:
        """Whether this is an infinity that was meant, and still is one."""
        return self.kind == INF and self.source.event is not None and self.source.event.deliberate

    @property
    def unexpected(self) -> bool:
        return not (self.source.operator in ("constant", "fill", "empty") or self.masks or self.habitual)


class Ledger:
    """Every trail so far. It also finds the trail of a bad number that turns up without one."""

    def __init__(self) -> None:
        self.call_sites = CallSites()
        self.update = 0  # optimiser steps so far
        self.clock = 0
        self.on_event: Callable[[Trail], None] = lambda trail: None
        self._roots: dict[Any, Trail] = {}
        self._tips: dict[Trail, Trail] = {}  # for each step with an event, the furthest that its number has come
        self._saved: deque[Event] = deque()
        self._size = 0

    def step(self, parent: Trail | None, operator: str, origin: Origin | None, kind: str, role: str = "") -> Trail:
        siblings = parent.children if parent else self._roots
        key = operator, origin, kind, role
        trail = siblings.get(key)
        if trail is None:
            full = parent and parent.kind == kind and (self._size > _MAX_TRAILS or parent.depth > _MAX_DEPTH)
            if parent and parent.kind == kind:  # a loop adds nothing to the story
                again = (step for step in parent.steps() if (step.operator, step.origin, step.kind, step.role) == key)
                full = any(again) or (full and (not role or parent.depth > 2 * _MAX_DEPTH))
            trail = siblings[key] = parent if parent and full else Trail(parent, *key)
            self._size += 1
        self.clock = trail.seen = self.clock + 1
        self._tips[trail.source] = trail
        return trail

    def record(
        self,
        parent: Trail | None,
        operator: str,
        origin: Origin | None,
        kind: str,
        event: Callable[[], Event],
        role: str = "",
    ) -> Trail:
        """A step with an event. Describing one is slow, so that is done once per update, and rarely for a habit."""
        trail = self.step(parent, operator, origin, kind, role)
        if trail.event is None or (trail.event.update != self.update and (not trail.habitual or self.update % 64 == 0)):
            if trail.event is None and parent:
                self._tips[parent.source] = parent
            trail.event, trail.source = event(), trail
            trail.event.update, trail.habit = self.update, trail.habit + 1
            self._tips[trail] = trail
            if trail.event.call:
                self._saved.append(trail.event)
                if len(self._saved) > _MAX_SAVED_EVENTS:
                    self._saved.popleft().call = None
        self.on_event(trail)
        return trail

    def note(self, event: Event, parent: Trail | None = None, role: str = "") -> Trail:
        return self.record(parent, event.operator, event.site.origin, event.kind, lambda: event, role)

    def adopt(self, kind: str, site: CallSite, value: Any = None, since: int | None = None) -> Trail:
        """The trail of a bad number that came by a way no hook sees: NumPy, plain Python, indexing, compiled code.

        In order of strength: a birth since the clock read `since` (when an env was called); a number that an env
        handed over or whose birth feeds this site; a constant or an unwritten buffer that feeds it; the latest birth
        that is not a habit. Failing all those, the number counts as born here.
        """
        ranked = sorted(self._candidates(kind, site, since), key=lambda pair: pair[0], reverse=True)
        seeds = [seed for seed in site.seeds if seed.kind == kind or seed.operator == "empty"]
        seed = min(seeds, key=lambda seed: seed.operator == "empty", default=None)
        if ranked:
            (connected, _, fresh, alike, _), best = ranked[0]
            if (connected and (alike or not seed)) or ((fresh or (alike and best.masks)) and not seed):
                return self.step(best, "", None, best.kind, "" if connected else "unseen")
        if seed and seed.operator in ("sub", "div", "mul"):
            source = next(seed for seed in site.seeds if seed.kind == INF)
            infinity = self.note(Event("constant", INF, CallSite(source.origin, site.in_env)))
            turn = Event(seed.operator, NAN, CallSite(seed.origin, site.in_env), detail="plain Python")
            return self.note(turn, parent=infinity)
        operator, place = (seed.operator, CallSite(seed.origin, site.in_env)) if seed else ("arrival", site)

        def event() -> Event:
            born = Event.of(operator, kind, place, (), value)
            born.detail = "" if getattr(value, "requires_grad", False) else "data"
            return born

        return self.record(None, operator, place.origin, kind, event)

    def latest(self) -> Trail | None:
        """The newest bad number of the last two updates that does not look meant."""
        recent = (tip for tip in self._tips.values() if tip.source.event and tip.source.event.update >= self.update - 1)
        return max((tip for tip in recent if tip.unexpected), key=lambda tip: tip.seen, default=None)

    def _candidates(self, kind: str, site: CallSite, since: int | None) -> Iterator[tuple[tuple[Any, ...], Trail]]:
        for source, tip in list(self._tips.items()):
            if tip.source is not source or (kind == INF and tip.kind == NAN):
                continue
            steps = tip.steps()
            during = since is not None and source.seen > since
            handed = since is None and any(step.role in ("observation", "reward") for step in steps)
            feeds = any(step.event and step.origin in site.upstream for step in steps)
            known = steps[0].operator != "arrival"
            fresh = tip.unexpected
            connected = during or handed or feeds
            yield (connected, connected and fresh and known, fresh, tip.kind == kind, tip.seen), tip
