"""Nested state: dicts and lists whose leaves are arrays or JSON values."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

_REFERENCE, _NUMBER = "$tensor", "$number"
_RESERVED = re.compile(r"\$+(tensor|number)")
"""A key of the tree's own that looks like ours gets one more dollar sign in the skeleton."""


def map_arrays(function: Callable[[str, Tensor], Any], tree: Any, path: str = "") -> Any:
    """A copy of `tree` with `function(path, tensor)` in the place of each array."""
    if isinstance(tree, Tensor | np.ndarray):
        return function(path, torch.as_tensor(tree))
    if isinstance(tree, dict):
        return {key: map_arrays(function, item, f"{path}/{key}".lstrip("/")) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return [map_arrays(function, item, f"{path}/{index}") for index, item in enumerate(tree)]
    return tree


def clone(tree: Any) -> Any:
    return map_arrays(lambda _, tensor: tensor.clone(), tree)


def split(tree: Any) -> tuple[Any, dict[str, Tensor]]:
    """The JSON skeleton of `tree`, and copies of its arrays on the CPU."""
    tensors: dict[str, Tensor] = {}

    def skeleton(item: Any, path: str) -> Any:
        if isinstance(item, Tensor | np.ndarray):
            while path in tensors:  # Keys with slashes can spell the path of another.
                path += "+"
            tensors[path] = torch.as_tensor(item).detach().to("cpu", copy=True).contiguous()
            return {_REFERENCE: path}
        if isinstance(item, dict):
            return {_escaped(key): skeleton(each, f"{path}/{key}".lstrip("/")) for key, each in item.items()}
        if isinstance(item, list | tuple):
            return [skeleton(each, f"{path}/{index}") for index, each in enumerate(item)]
        return {_NUMBER: str(item)} if isinstance(item, float) and not math.isfinite(item) else item

    return skeleton(tree, ""), tensors


def _escaped(key: Any) -> Any:
    return f"${key}" if _RESERVED.fullmatch(str(key)) else key


def join(skeleton: Any, tensors: dict[str, Tensor]) -> Any:
    """The inverse of `split`."""
    if not isinstance(skeleton, dict):
        return [join(item, tensors) for item in skeleton] if isinstance(skeleton, list) else skeleton
    if _REFERENCE in skeleton:
        return tensors[skeleton[_REFERENCE]]
    if _NUMBER in skeleton:
        return float(skeleton[_NUMBER])
    return {key[1:] if _RESERVED.fullmatch(str(key)) else key: join(item, tensors) for key, item in skeleton.items()}


def not_finite(tree: Any) -> list[str]:
    """The paths of the arrays that hold a NaN or an infinity."""
    found: list[str] = []

    def check(path: str, tensor: Tensor) -> None:
        if not tensor.isfinite().all():
            found.append(path)

    map_arrays(check, tree)
    return found
