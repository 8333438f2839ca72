"""A set of torch's operators that are wrapped, and unwrapped, together: every spelling of each."""

from collections.abc import Callable, Iterator
from functools import partial
from types import BuiltinFunctionType
from typing import Any

import torch
from torch import Tensor

from surefoot.guard.evidence.operator_names import Operator, operator_for
from surefoot.guard.watching.patches import Patches, stand_in

# Only builtins are wrapped in these modules. Their Python functions end in one, and TorchScript needs their source.
MODULES = {
    "torch": torch,
    "torch.nn.functional": torch.nn.functional,
    "torch.special": torch.special,
    "torch.linalg": torch.linalg,
    "torch._C._nn": torch._C._nn,
    "torch._VF": torch._VF,
}
_RECURRENT = ("lstm", "gru", "rnn_tanh", "lstm_cell", "gru_cell")  # which torch.nn calls through torch._VF
_NEVER = {"__len__", "numel", "type", "count_nonzero", "bincount", "norm", "__rmatmul__"}


def places(spellings: frozenset[str]) -> Iterator[tuple[Any, str, Operator]]:
    """Every object and attribute under which this version of torch offers these."""
    for spelling in sorted(spellings - _NEVER):
        if callable(getattr(Tensor, spelling, None)):
            yield Tensor, spelling, operator_for(f"torch.Tensor.{spelling}")
        for path, module in MODULES.items():
            if (module is torch._VF) == (spelling in _RECURRENT):
                found = getattr(module, spelling, None) if module is torch._VF else vars(module).get(spelling)
                if isinstance(getattr(found, "__wrapped__", found), BuiltinFunctionType):
                    yield module, spelling, operator_for(f"{path}.{spelling}")


class Tier:
    def __init__(self, spellings: frozenset[str], wrap: Callable[[Operator, Any], Callable[..., Any]]) -> None:
        self._spellings, self._wrap = spellings, wrap
        self._stand_ins: list[tuple[Any, str, Any]] = []
        self._patches: Patches | None = None

    def install(self) -> None:
        if self._patches is None:
            self._stand_ins = self._stand_ins or [
                (owner, name, stand_in(owner, name, partial(self._wrap, operator)))
                for owner, name, operator in places(self._spellings)
            ]
            self._patches = Patches()
            for owner, name, replacement in self._stand_ins:
                self._patches.set(owner, name, replacement)

    def remove(self) -> None:
        if self._patches is not None:
            self._patches.undo()
            self._patches = None
