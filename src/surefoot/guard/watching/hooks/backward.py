"""Hooks on the backward pass and the clip. They note what the step will need to name a bad gradient's cause."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from types import GeneratorType
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.optim import Optimizer

from surefoot.guard import values
from surefoot.guard.diagnosis.evidence import Harm
from surefoot.guard.evidence import frames
from surefoot.guard.evidence.call_sites import CallSite
from surefoot.guard.evidence.fast_check import limits, within
from surefoot.guard.evidence.trails import Event, Trail
from surefoot.guard.incidents import Origin
from surefoot.guard.values import HUGE, NAN, readable, waits
from surefoot.guard.watching.hooks.context import HookContext
from surefoot.guard.watching.hooks.operators import OperatorHooks
from surefoot.guard.watching.hooks.states import OptimiserStates

_STUCK_AFTER = 100  # bad losses in a row that nothing learned from


@dataclass
class Backward:
    """The backward passes since the last step."""

    origin: Origin | None = None
    bad_loss: Trail | None = None
    norm: Tensor | None = None  # of the gradient, if it has been clipped
    clipped: set[tuple[int, int]] = field(default_factory=set)  # the stamp of each gradient that the norm covers
    stepped: bool = False
    cleared: bool = False  # some gradients have since been zeroed
    to_report: bool = False  # the bad loss is a real one, and no incident tells of it yet


class BackwardHooks:
    def __init__(
        self,
        context: HookContext,
        operators: OperatorHooks,
        states: OptimiserStates,
        *,
        on_pass: Callable[[], None],
        on_stuck: Callable[[], None],
        on_gradients_by_hand: Callable[[Tensor, Any], None],
    ) -> None:
        self._context, self._operators, self._states = context, operators, states
        self._on_pass, self._on_stuck, self._on_gradients_by_hand = on_pass, on_stuck, on_gradients_by_hand
        self._tracker, self._ledger, self._history = context.tracker, context.tracker.ledger, context.history
        self.latest = Backward()
        self._bad_losses = 0
        self._unused_losses: dict[tuple[Trail, str], int] = {}  # by the operator that gave them, since the last pass
        self._ordinary = limits(HUGE)

    def install(self) -> None:
        self._tracker.on_bad_scalar = self._count_unused_loss
        patches = self._context.patches
        for name in ("backward", "grad"):
            patches.wrap(torch.autograd, name, partial(self._wrap_backward, name))
        for owner in (Optimizer, torch.nn.Module):
            patches.wrap(owner, "zero_grad", self._wrap_clearing)
        patches.wrap(torch.nn.utils, "clip_grad_norm_", self._wrap_clip)

    def stepped(self) -> None:
        self.latest.stepped, self._bad_losses = True, 0

    def _wrap_clearing(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def zero_grad(*args: Any, **kwargs: Any) -> Any:
            if not is_compiling():
                self.latest.cleared = True
            return original(*args, **kwargs)

        return zero_grad

    def _wrap_backward(self, name: str, original: Callable[..., Any]) -> Callable[..., Any]:
        context = self._context

        def call(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not args:
                return original(*args, **kwargs)
            if context.busy:  # an optimiser's step raised, and never reached the hook that resumes
                context.resume()
            loss = args[0][0] if isinstance(args[0], list | tuple) and args[0] else args[0]
            context.shield(self._before_backward, loss, is_loss=name == "backward")
            result = original(*args, **kwargs)
            if not self._states.has_optimizer and readable(loss):
                context.shield(self._on_gradients_by_hand, loss, result if name == "grad" else None)
            return result

        return call

    def _before_backward(self, loss: Tensor, is_loss: bool) -> None:
        tracker, origin = self._tracker, frames.user_line()
        self._on_pass()
        self._unused_losses.clear()
        tracker.sweep()
        if self.latest.stepped or self._was_skipped():
            self.latest = Backward()
            tracker.gradient_trails.clear()
        backward = self.latest
        backward.origin, backward.norm, backward.cleared = origin, None, False
        self._context.symptoms.differentiated(loss)
        if within(loss, self._ordinary) or not readable(loss):
            self._bad_losses = 0
            return
        kept = loss.detach().requires_grad_() if waits(loss) else loss
        site = self._ledger.call_sites.here("backward") if waits(loss) else None

        def judge(low: float, high: float) -> None:
            kind = values.flaw_of(low, high)
            self._bad_losses = self._bad_losses + 1 if kind else 0
            if kind:
                trail = tracker.trail_of(kept, kind, site)
                backward.bad_loss = self._ledger.step(trail, "loss", origin, kind, role="loss")
                backward.to_report = is_loss and kept.numel() == 1
            elif max(-low, high) > 1e24 or (max(-low, high) > HUGE and self._history.weight_growth > 100):
                self._operators.be_thorough()

        tracker.when_read(kept, judge)
        if self._bad_losses >= _STUCK_AFTER and not self._context.options.recover:
            self._on_stuck()
            what = f"{_STUCK_AFTER} losses in a row were not finite, and their updates were all skipped"
            self._context.on_harm(Harm("loss", what, origin, loss_finite=False), backward.bad_loss)

    def _count_unused_loss(self, trail: Trail, operator: str) -> None:
        """A program that tests its loss, and skips the backward pass, may skip it for ever.

        Only that pass would prove this number a loss and not a metric, so the program is not stopped.
        """
        count = self._unused_losses[trail, operator] = self._unused_losses.get((trail, operator), 0) + 1
        if count == _STUCK_AFTER and self._states.has_optimizer and self.latest.bad_loss is None:
            what = f"this was NaN {_STUCK_AFTER} times, with no backward pass in between: nothing is being learned"
            self._context.on_notice(Harm("loss", what, trail.origin, loss_finite=False), trail)

    def _was_skipped(self) -> bool:
        """Whether the gradients of the passes since the last step were thrown away, and not added to."""
        if not (self.latest.cleared and self.latest.origin):
            return False
        self._tracker.queue.flush()
        if not (self.latest.bad_loss or self._tracker.gradient_trails):
            return False
        return not any(
            values.flaw(weight.grad) for weight in (*self._operators.weights.values(), *self._states.parameters())
        )

    def _wrap_clip(self, original: Callable[..., Any]) -> Callable[..., Any]:
        context = self._context

        def refusal() -> tuple[Harm, Trail] | None:
            harm = Harm("gradient", "clip_grad_norm_ refused a gradient that is not finite", frames.user_line())
            harm.loss_finite = self.latest.bad_loss is None
            return harm, self.blame([], NAN)

        def clip_grad_norm_(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or context.busy:
                return original(*args, **kwargs)
            if args and isinstance(args[0], GeneratorType):
                args = (list(args[0]) or args[0], *args[1:])  # torch warns of an empty generator, not of an empty list
            try:
                # The clip only spreads a bad number, and its operators would blur the trail.
                norm = context.unwatched(original, *args, **kwargs)
            except RuntimeError as error:
                if "non-finite" in str(error):
                    context.stop_if_uncaught(error, context.shield(refusal))
                raise
            self.latest.norm = norm
            self.latest.clipped = stamps(args[0]) if args and isinstance(args[0], list | tuple) else set()
            return norm

        return clip_grad_norm_

    def blame(self, gradients: list[Tensor], kind: str) -> Trail:
        """The trail that spoiled these gradients."""
        tracker = self._tracker
        born = [*filter(None, map(tracker.tagged, gradients)), *tracker.gradient_trails]
        suspects = [self.latest.bad_loss, *born]
        suspects += [trail for trail in reversed(tracker.graph_trails) if not trail.events()[0].deliberate]
        found = [trail for trail in suspects if trail]
        if found:  # one that has come up before many sound updates is the last to be blamed
            return self.latest.bad_loss or min(found, key=lambda trail: trail.habitual)
        event = Event("backward", kind, CallSite(self.latest.origin or frames.user_line()))
        event.dtype = "float16" if self._history.float16 else ""
        return self._ledger.note(event)


def stamps(weights: Iterable[Tensor]) -> set[tuple[int, int]]:
    """What changes if one of their gradients is replaced or written to."""
    return {(id(gradient), gradient._version) for weight in weights if (gradient := weight.grad) is not None}
