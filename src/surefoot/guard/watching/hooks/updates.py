"""Judges each update: the gradient before the step, and the weights, moments and buffers after it.

Gradients are judged at the step, not before. That leaves alone a GradScaler, or a program, that skips a bad one.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _NormBase
from torch.optim import Optimizer

from surefoot.guard import values
from surefoot.guard.diagnosis.evidence import Harm, number
from surefoot.guard.evidence import call_sites, frames, names
from surefoot.guard.evidence.call_sites import CallSite
from surefoot.guard.evidence.trails import Call, Event, Trail
from surefoot.guard.values import HUGE, INF, NAN, PLAIN, readable
from surefoot.guard.watching.copies.buffers import Buffer, Buffers
from surefoot.guard.watching.copies.snapshots import peak
from surefoot.guard.watching.hooks.backward import BackwardHooks, stamps
from surefoot.guard.watching.hooks.context import HookContext
from surefoot.guard.watching.hooks.operators import OperatorHooks
from surefoot.guard.watching.hooks.optimisers import OptimiserHooks, overflowed_moment
from surefoot.guard.watching.hooks.states import OptimiserState, OptimiserStates
from surefoot.guard.watching.hooks.steps import StepHooks

_FROZEN_FOR = 20  # updates; a run that is blowing up has done so by then, and that report says more
_RESTORED = "Restored the last sound weights and optimiser state"


class UpdateHooks:
    def __init__(
        self,
        context: HookContext,
        operators: OperatorHooks,
        buffers: Buffers,
        states: OptimiserStates,
        *,
        on_update: Callable[[], None],
    ) -> None:
        self._buffers, self._states, self._optimisers = buffers, states, OptimiserHooks(context)
        self._context, self._operators, self._on_update = context, operators, on_update
        self._tracker, self._ledger, self._history = context.tracker, context.tracker.ledger, context.history
        self._steps = StepHooks(
            context, on_begin=self._begin_step, on_gradients=self._judge_gradients, on_end=self._judge_step
        )
        self._passes = BackwardHooks(
            context,
            operators,
            states,
            on_pass=self._steps.leave_own_step,
            on_stuck=self.judge_buffers,
            on_gradients_by_hand=self._after_backward_by_hand,
        )
        self._stepping: OptimiserState | None = None
        self._by_hand_blame: Trail | None = None
        self._loss_was_finite: bool | None = None  # when a gradient that may be applied by hand went bad
        self._frozen: tuple[int, Harm] | None = None  # a moment overflowed in that update, and is yet to be reported

    def install(self) -> None:
        self._tracker.on_bad_weight = self.bad_weight
        self._passes.install()
        self._optimisers.install(on_load=self._states.loaded)
        self._context.patches.wrap(Optimizer, "add_param_group", self._wrap_adding)
        self._steps.install()

    def _wrap_adding(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def add_param_group(*args: Any, **kwargs: Any) -> Any:
            self._states.has_optimizer = True
            self._context.shield(self._buffers.keep)  # the very first batch may spoil them
            return original(*args, **kwargs)

        return add_param_group

    def _begin_step(self, optimizer: Optimizer) -> None:
        self._context.raise_if_stopped()
        self._stepping = self._states.of(optimizer)
        self._optimisers.judge_rates(optimizer)

    def _judge_gradients(self, optimizer: Optimizer) -> None:
        """Stop for a bad one. Then, unless the step cannot go wrong, see that the copy is up to date."""
        state = self._stepping or self._states.of(optimizer)
        self._tracker.queue.flush()
        if getattr(optimizer, "found_inf", None) is None:  # otherwise it is a fused step, which skips by itself
            self._measure_gradients(optimizer, state)
            state.is_safe = state.safe_steps.allow(optimizer, state.gradient_peak, state.weight_peak)
        if state.safe_steps.run and not state.is_safe:
            self._states.keep(optimizer, state)

    def _measure_gradients(self, optimizer: Optimizer, state: OptimiserState) -> None:
        norm, self._passes.latest.norm = self._passes.latest.norm, None
        is_whole = type(norm) is Tensor and len(state.parameters) == state.count and not self._operators.is_alert
        if is_whole and stamps(state.parameters) <= self._passes.latest.clipped:  # the clip has looked already
            state.gradient_peak = norm.item()  # type: ignore[union-attr]
            if state.gradient_peak < HUGE:
                return
        gradients = [part.grad for group in optimizer.param_groups for part in group["params"]]
        dense = [part._values() if part.is_sparse else part for part in gradients if type(part) in PLAIN]
        dense = [part for part in dense if part.is_floating_point()]
        state.gradient_peak = peak(dense) if dense else 0.0
        if not math.isfinite(state.gradient_peak):
            kind = NAN if math.isnan(state.gradient_peak) else INF
            bad = [part for part in dense if values.flaw(part)]
            what = f"{type(optimizer).__name__} was about to apply {kind} to {len(bad)} of {len(dense)} weight tensors"
            if len(bad) == 1 and (weight := next((x for x in state.parameters if x.grad is bad[0]), None)) is not None:
                what = f"{type(optimizer).__name__} was about to apply {kind} to {names.weight_name(weight)}"
            harm = Harm("gradient", what, frames.user_line(), loss_finite=self._passes.latest.bad_loss is None)
            self._passes.latest.to_report = False
            self._context.on_harm(harm, self._passes.blame(bad, kind), recover=partial(_skip, optimizer))
        elif state.gradient_peak > 1e3 * HUGE:
            self._operators.be_thorough()

    def _judge_step(self, optimizer: Optimizer) -> None:
        state = self._stepping or self._states.of(optimizer)
        self._stepping = None
        if state.squarable < state.gradient_peak < math.inf:
            self._judge_moments(optimizer, state)
        if self._frozen and self._ledger.update >= self._frozen[0] + _FROZEN_FOR:
            self.report_frozen()
        if state.is_safe:
            state.is_safe = False
            state.safe_steps.run += 1
            state.snapshot.age += 1
            largest = state.weight_peak
        else:
            largest = self._states.keep(optimizer, state)
        if math.isfinite(largest):
            spoiled = self._finish_update(state, largest)
            if (spoiled or self._passes.latest.to_report) and not _skipped_itself(optimizer):
                self._judge_sound_step(optimizer, spoiled)
            return
        self._tracker.queue.flush()
        bad = [part for part in state.parameters if values.flaw(part)]
        kind = NAN if math.isnan(largest) else INF
        name, origin = type(optimizer).__name__, frames.user_line()
        trail = next(filter(None, map(self._tracker.tagged, bad)), None)
        subject = names.weight_name(bad[0])
        event = Event.of("step", kind, CallSite(origin), (), bad[0])
        restored = state.snapshot.restore(optimizer)  # also when stopping: a `finally` may save the weights
        if gradients := [part.grad for part in bad if part.grad is not None and values.flaw(part.grad)]:
            trail = self._passes.blame(gradients, kind)  # a line search computed them, or the clip left them out
        elif trail is None:
            _describe_step(event, optimizer, bad[0], restored and not state.snapshot.age)
            event.detail += f" made {subject}"
            self._history.weight_growth = max(self._history.weight_growth, state.gradient_peak / HUGE)
            trail = self._ledger.note(event)
        what = f"{len(bad)} of {len(state.parameters)} weight tensors held {kind} after {name}'s step"
        if restored and state.snapshot.age:
            what += f"; the last sound copy is {state.snapshot.age + 1:,} steps back"
        harm = Harm("weight", what, origin, loss_finite=self._passes.latest.bad_loss is None, subject=subject)
        recover = (lambda: _RESTORED) if restored else None
        self._context.on_harm(harm, trail, recover=recover)
        self._finish_update(state, self._history.weight_peak)

    def _judge_moments(self, optimizer: Optimizer, state: OptimiserState) -> None:
        """The gradient was finite, but its square may not be."""
        if not (moment := overflowed_moment(optimizer)) or not math.isfinite(peak(state.parameters)):
            return
        name, update = type(optimizer).__name__, self._ledger.update
        message = f"In update {update + 1:,}, a gradient of {number(state.gradient_peak)} made {name}'s {moment} inf."
        harm = Harm("moment", f"{name} squared that gradient", frames.user_line(), subject=message)
        if self._context.options.recover and state.snapshot.restore(optimizer):
            if state.snapshot.age:
                harm.what += f"; the last sound copy is {state.snapshot.age + 1:,} steps back"
            self._passes.latest.to_report = False
            self._context.on_harm(harm, None, recover=lambda: _RESTORED)
        else:
            self._frozen = self._frozen or (update, harm)

    def report_frozen(self) -> None:
        if self._frozen:
            (_, harm), self._frozen = self._frozen, None
            self._context.on_notice(harm, None)

    def _judge_sound_step(self, optimizer: Optimizer, spoiled: list[Buffer]) -> None:
        """The weights are finite, but the pass before may have left a mark elsewhere."""
        self.judge_buffers(spoiled)
        rate_is_reported = self._history.rate_fault and self._history.rate_fault.update >= self._ledger.update - 1
        if self._passes.latest.to_report and (trail := self._passes.latest.bad_loss) and not rate_is_reported:
            self._passes.latest.to_report = False
            what = f"{type(optimizer).__name__} stepped on that loss, whose gradient was finite"
            self._context.on_notice(Harm("loss", what, frames.user_line(), loss_finite=False), trail)

    def judge_buffers(self, spoiled: list[Buffer] | None = None) -> None:
        """A buffer that only collects a metric, or that was set to NaN on purpose, is no running statistic."""
        for module, name, tensor in self._buffers.spoiled() if spoiled is None else spoiled:
            trail = self._tracker.tagged(tensor)
            kind: type = type(module)
            accidental = trail is not None and not trail.only_written
            if isinstance(module, _NormBase) or (accidental and _is_read(kind, name)):
                subject = f"{names.module_name(module)}.{name}"
                what = f"{subject} still held {values.flaw(tensor)}"
                harm = Harm("buffer", what, frames.user_line(), subject=subject)
                self._context.on_harm(harm, trail, recover=lambda: "Kept the weights")
                return

    def _finish_update(self, state: OptimiserState, largest: float) -> list[Buffer]:
        """Returns the buffers that are no longer finite."""
        history = self._history
        growth = largest / state.first_peak
        if growth >= history.weight_growth or history.weight_growth < 2:
            history.weight_peak = max(largest, history.weight_peak)
            history.weight_growth = max(growth, 1.0)
        if growth > 1e4 or (growth > 30 and state.gradient_peak > 1e6):
            self._operators.be_thorough()
        self._context.symptoms.stepped(id(state), weight_peak=largest, gradient_peak=state.gradient_peak)
        self._ledger.update += 1
        self._ledger.masks.clear()
        self._passes.stepped()
        self._tracker.graph_trails.clear()
        self._on_update()
        return self._buffers.keep()

    def _after_backward_by_hand(self, loss: Tensor, gradients: Any) -> None:
        """With no optimiser there is no step to stop, so weights are judged at the next pass that uses them."""
        with torch.no_grad():
            leaves = [node.variable for node in values.graph_nodes(loss) if readable(getattr(node, "variable", None))]
            self._tracker.queue.flush()
            largest = peak(leaves)
            if not leaves or (
                self._states.by_hand is None and not math.isfinite(largest) and not self._passes.latest.bad_loss
            ):
                return
            if self._states.by_hand is None:
                self._operators.training_begins()
                self._states.by_hand = OptimiserState(
                    parameters=[], first_peak=max(largest, 1.0), snapshot=self._states.snapshot([])
                )
            self._states.by_hand.parameters = leaves
            self.judge_weights(leaves)
            given = [part for part in gradients or (leaf.grad for leaf in leaves) if readable(part)]
            self._states.by_hand.gradient_peak = peak(given)
            if not math.isfinite(self._states.by_hand.gradient_peak):
                self._by_hand_blame = self._passes.blame(given, NAN)
                self._loss_was_finite = self._passes.latest.bad_loss is None
                for part in filter(values.flaw, given):
                    self._tracker.tag(part, self._by_hand_blame)
            self._finish_update(self._states.by_hand, largest)

    def judge_weights(self, weights: list[Tensor]) -> None:
        """For weights that may have changed outside any optimiser's step."""
        for weight in filter(values.is_ruined, weights):
            trail = self._by_hand_blame or self._tracker.trail_of(weight, values.flaw(weight) or NAN)
            self.bad_weight(weight, trail)

    def bad_weight(self, weight: Tensor, trail: Trail) -> None:
        if self._steps.in_own_step:  # it is judged, and undone, when the step ends
            return
        name = names.weight_name(weight)
        what = f"{name} holds {values.flaw(weight)}"
        harm = Harm("weight", what, frames.user_line(), loss_finite=self._loss_was_finite, subject=name)
        self._context.on_harm(harm, trail)


@cache
def _is_read(kind: type, buffer: str) -> bool:
    return call_sites.reads(kind, buffer)


def _skipped_itself(optimizer: Optimizer) -> bool:
    """A fused step is told by a GradScaler whether to do anything."""
    found = getattr(optimizer, "found_inf", None)
    return found is not None and bool(found)


def _describe_step(event: Event, optimizer: Optimizer, weight: Tensor, restored: bool) -> None:
    group = next(group for group in optimizer.param_groups if any(part is weight for part in group["params"]))
    name = type(optimizer).__name__
    settings = {key: value for key, value in group.items() if key != "params"}
    shown = [f"{key}={number(settings[key])}" for key in ("lr", "eps") if isinstance(settings.get(key), int | float)]
    event.detail = f"{name} ({', '.join(shown)})"
    if restored and readable(weight.grad) and getattr(torch.optim, name, None) is type(optimizer):
        state = {f"state.{key}": value for key, value in optimizer.state[weight].items()}
        event.call = Call(f"torch.optim.{name}", (weight, weight.grad), settings | state).copy()


def _skip(optimizer: Optimizer) -> str:
    optimizer.zero_grad(set_to_none=True)  # an optimiser leaves alone a parameter that has no gradient
    return "Skipped that update"
