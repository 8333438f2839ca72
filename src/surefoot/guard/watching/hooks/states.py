"""What is known of each optimiser, with the last sound copy of its weights and its own state."""

import math
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.optim import Optimizer

from surefoot.guard import values
from surefoot.guard.values import readable
from surefoot.guard.watching.copies import budget
from surefoot.guard.watching.copies.safe_steps import SafeSteps
from surefoot.guard.watching.copies.snapshots import Snapshot, peak
from surefoot.guard.watching.hooks.context import HookContext


@dataclass
class OptimiserState:
    """What is known of one optimiser, or of the weights that a program updates by hand."""

    parameters: list[Tensor]
    first_peak: float
    snapshot: Snapshot
    count: int = 0  # of all the optimiser's parameters
    gradient_peak: float = 0.0
    weight_peak: float = 0.0  # when they were last copied
    safe_steps: SafeSteps = field(default_factory=SafeSteps)
    is_safe: bool = False  # the step that is under way
    squarable: float = math.inf  # the square of a gradient below this fits the type of every weight


class OptimiserStates:
    def __init__(self, context: HookContext, on_first_step: Callable[[], None]) -> None:
        self._context, self._history, self._on_first_step = context, context.history, on_first_step
        self.known: weakref.WeakKeyDictionary[Optimizer, OptimiserState] = weakref.WeakKeyDictionary()
        self.by_hand: OptimiserState | None = None
        self.has_optimizer = False

    def of(self, optimizer: Optimizer) -> OptimiserState:
        state = self.known.get(optimizer)
        count = sum([len(group["params"]) for group in optimizer.param_groups])
        if state is None or state.count != count:
            self.has_optimizer = True
            parameters = [part for group in optimizer.param_groups for part in group["params"] if readable(part)]
            # A table of logits may start with -inf in it. Only NaN is harm there, and its gradient will show that.
            parameters = [part for part in parameters if values.value_range(part)[0] != -math.inf]
            state = OptimiserState(
                parameters=parameters,
                first_peak=max(peak(parameters), 1.0),
                snapshot=self.snapshot(parameters),
                count=count,
                squarable=min((torch.finfo(part.dtype).max for part in parameters), default=math.inf) ** 0.5 / 4,
            )
            self.known[optimizer] = state
            self._on_first_step()
            self._history.weight_peak = max(self._history.weight_peak, self.keep(optimizer, state))
        return state

    def snapshot(self, parameters: list[Tensor]) -> Snapshot:
        return Snapshot(parameters, near=self._context.options.out, say=self._context.say)

    def keep(self, optimizer: Optimizer, state: OptimiserState) -> float:
        """Take a snapshot if the weights are sound, and return their peak."""
        room = budget.MEMORY_BYTES
        if len(self.known) > 1:
            room -= sum(other.snapshot.size for other in self.known.values() if other is not state)
        state.safe_steps.run, state.safe_steps.drift = 0, 0.0
        state.weight_peak = state.snapshot.take_if_sound(optimizer, room)
        return state.weight_peak

    def loaded(self, optimizer: Optimizer) -> None:
        if state := self.known.get(optimizer):
            state.safe_steps = SafeSteps(run=1)  # the copy is of the state before

    def restore_weights(self) -> str:
        """Undo what has spoiled weights outside any step. Returns a sentence for the report, if there were any."""
        ages = []
        for optimizer, state in list(self.known.items()):
            with suppress(RuntimeError):  # the weights have been resized since the copy
                if any(map(values.flaw, state.parameters)) and state.snapshot.restore(optimizer):
                    ages.append(state.snapshot.age)
        if not ages:
            return ""
        return " Restored the spoiled weights" + (f" from a copy {max(ages):,} steps back." if max(ages) else ".")

    def parameters(self) -> list[Tensor]:
        states = [*self.known.values(), *filter(None, [self.by_hand])]
        return [parameter for state in states for parameter in state.parameters]
