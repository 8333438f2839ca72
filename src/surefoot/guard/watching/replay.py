"""Runs an incident's failing operator again, on the inputs that were saved with it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from surefoot.errors import UsageError
from surefoot.guard import values
from surefoot.guard.diagnosis.evidence import number
from surefoot.guard.evidence import operator_names
from surefoot.guard.incidents import Incident
from surefoot.guard.watching.hooks.samplers import FUNCTIONS
from surefoot.guard.watching.hooks.tiers import places

_STATE = "state."


class Outcome(NamedTuple):
    reproduced: bool
    lines: list[str]


def replay_call(incident: Incident) -> Outcome:
    try:
        call = incident.evidence["call"]
        name, backward = str(call["function"]), call["backward"]
        arguments = _decode(call["arguments"], incident)
        keywords = {key: _decode(value, incident) for key, value in call["keywords"].items() if value is not None}
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UsageError(f"This incident's saved call is incomplete ({error!r}).") from error
    function = _find(name)
    inputs = [part for part in (*arguments, *keywords.values()) if isinstance(part, Tensor | np.ndarray | float)]
    lines = [f"{name}{', forward and backward' if backward else ''}", *(f"  given  {_tell(x)}" for x in inputs[:6])]
    leaves = [part.requires_grad_() for part in inputs if backward and values.readable(part)]  # type: ignore[union-attr]
    try:
        with np.errstate(all="ignore"):
            result = function(*(x.clone() if isinstance(x, Tensor) else x for x in arguments), **keywords)
    except (ValueError, RuntimeError) as error:
        return Outcome(True, [*lines, f"  raises {type(error).__name__}: {str(error).splitlines()[0][:200]}"])
    except TypeError as error:
        raise UsageError(f"{name} does not take the arguments that were saved for it: {error}") from error
    result = result[0] if isinstance(result, tuple) else result
    results = {"gives ": result} if isinstance(result, Tensor | np.ndarray | np.generic) else {}
    if leaves and result.requires_grad:
        gradients = torch.autograd.grad(result, leaves, torch.ones_like(result), allow_unused=True)
        results |= {f"its gradient {n} is": part for n, part in enumerate(gradients, 1) if part is not None}
    lines += [f"  {label} {_tell(value)}" for label, value in results.items()]
    return Outcome(any(map(values.flaw, results.values())), lines)


def _tell(value: Any) -> str:
    array = values.as_array(value)
    if array is None or not array.ndim:
        return number(float(value))
    finite = array[np.isfinite(array)]
    span = f", from {number(finite.min())} to {number(finite.max())}" if finite.size else ""
    index, count = values.first_flaw(array) if array.size else ((), 0)
    flaws = f"; {count:,} not finite, such as {number(array[index])} at {list(index)}" if count else ""
    return f"{values.dtype_name(value)}{list(array.shape)}{span}{flaws}"


def _decode(value: Any, incident: Incident) -> Any:
    match value:
        case {"tensor": name}:
            return incident.tensors[name]
        case {"float": text}:
            return float(text)
        case {"dtype": name} if isinstance(dtype := getattr(torch, name), torch.dtype):
            return dtype
        case list():
            return [_decode(part, incident) for part in value]
    return value


def _find(name: str) -> Callable[..., Any]:
    """Only what the guard itself records is ever called: an incident may come from someone else."""
    home, _, last = name.rpartition(".")
    known = {f"{path}.{function}": getattr(owner, function) for owner, path, function, _ in FUNCTIONS}
    known |= {
        operator.path: getattr(owner, word)
        for owner, word, operator in places(operator_names.spellings(operator_names.KNOWN))
    }
    if name in known:
        return known[name]
    if home.startswith("aten.") and operator_names.operator_for(name).name in operator_names.KNOWN:
        return getattr(getattr(torch.ops.aten, home.removeprefix("aten.")), last)
    if home == "numpy" and isinstance(ufunc := getattr(np, last, None), np.ufunc):
        return ufunc
    found = getattr({"torch.distributions": torch.distributions, "torch.optim": torch.optim}.get(home), last, None)
    if isinstance(found, type) and issubclass(found, torch.distributions.Distribution):
        return lambda *arguments, **keywords: _validated(found, arguments, keywords)
    if isinstance(found, type) and issubclass(found, torch.optim.Optimizer):
        return lambda weight, gradient, **settings: _stepped(found, weight, gradient, settings)
    raise UsageError(f"{name} is not an operator that can be replayed.")


def _validated(distribution: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    probabilities = keywords.get("probs", arguments[0] if arguments else None)
    if distribution is torch.distributions.Categorical and probabilities is not None:
        torch.multinomial(probabilities.reshape(-1, probabilities.shape[-1]), 1)  # before it divides by their sum
    distribution(*arguments, **{**keywords, "validate_args": True})


def _stepped(kind: Any, weight: Tensor, gradient: Tensor, settings: dict[str, Any]) -> Tensor:
    weight = torch.nn.Parameter(weight)
    optimizer = kind([weight], lr=1.0)
    weight.grad = gradient
    for key, value in settings.items():
        if key.startswith(_STATE):
            optimizer.state[weight][key.removeprefix(_STATE)] = value
        else:
            optimizer.param_groups[0][key] = value
    optimizer.param_groups[0].update(fused=None, capturable=False)
    optimizer.step()
    return weight.detach()
