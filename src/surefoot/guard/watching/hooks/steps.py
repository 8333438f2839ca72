"""Hooks on an optimiser's step. They find when its gradient is ready, also if a closure computes it."""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from torch.compiler import is_compiling
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from surefoot.guard.evidence import frames
from surefoot.guard.watching.hooks.context import HookContext


class StepHooks:
    def __init__(
        self,
        context: HookContext,
        *,
        on_begin: Callable[[Optimizer], None],
        on_gradients: Callable[[Optimizer], None],
        on_end: Callable[[Optimizer], None],
    ) -> None:
        self._context, self._on_begin, self._on_gradients, self._on_end = context, on_begin, on_gradients, on_end
        self.in_own_step = False  # a step that the user wrote is running, and its operators are watched

    def install(self) -> None:
        self._context.patches.on_undo(register_optimizer_step_pre_hook(self._before_step).remove)
        self._context.patches.on_undo(register_optimizer_step_post_hook(self._after_step).remove)

    def leave_own_step(self) -> None:
        self.in_own_step = False

    def _before_step(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Returns the step's arguments, if it changes them."""
        if is_compiling():
            return None
        context = self._context
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        context.shield(self._on_begin, optimizer)
        if closure is None:
            context.shield(self._on_gradients, optimizer)
            self._enter_step(optimizer)
            return None
        context.resume()  # the step will run the program's forward pass
        if not callable(closure) or (len(args) > 1 and not _takes_closure_first(type(optimizer).step)):
            return None
        judged = self._judged(closure, optimizer)
        return ((args[0], judged, *args[2:]), kwargs) if len(args) > 1 else (args, {**kwargs, "closure": judged})

    def _judged(self, closure: Callable[..., Any], optimizer: Optimizer) -> Callable[..., Any]:
        """The closure, followed by a look at its gradient. Later calls are a line search's trials, which may fail."""
        context, first = self._context, True

        @wraps(closure)
        def judged(*args: Any, **kwargs: Any) -> Any:
            nonlocal first
            context.resume()
            loss = closure(*args, **kwargs)
            if first:
                first = False
                context.shield(self._on_gradients, optimizer)
            self._enter_step(optimizer)
            return loss

        return judged

    def _enter_step(self, optimizer: Optimizer) -> None:
        """A library's optimiser has many operators, and is judged by its result. The user's own may need a line."""
        self.in_own_step = _is_users_own(type(optimizer).step)
        if not self.in_own_step:
            self._context.pause()

    def _after_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if not is_compiling():
            self.in_own_step = False
            self._context.resume()
            self._context.shield(self._on_end, optimizer)


@cache
def _takes_closure_first(step: Callable[..., Any]) -> bool:
    """Some optimisers take a loss or a model there."""
    return list(inspect.signature(step).parameters)[1:2] in (["closure"], ["args"])


@cache
def _is_users_own(step: Callable[..., Any]) -> bool:
    code = getattr(inspect.unwrap(step), "__code__", None)
    return code is not None and frames.is_own(code.co_filename)
