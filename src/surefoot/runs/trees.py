"""Nested state: dicts and lists whose leaves are arrays or JSON values."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

_REFERENCE = "$tensor"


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
    tensors = {}

    def take(path: str, tensor: Tensor) -> dict[str, str]:
        tensors[path] = tensor.detach().to("cpu", copy=True).contiguous()
        return {_REFERENCE: path}

    return map_arrays(take, tree), tensors


def join(skeleton: Any, tensors: dict[str, Tensor]) -> Any:
    """The inverse of `split`."""
    if isinstance(skeleton, dict):
        if _REFERENCE in skeleton:
            return tensors[skeleton[_REFERENCE]]
        return {key: join(item, tensors) for key, item in skeleton.items()}
    return [join(item, tensors) for item in skeleton] if isinstance(skeleton, list) else skeleton


def not_finite(tree: Any) -> list[str]:
    """The paths of the arrays that hold a NaN or an infinity."""
    found: list[str] = []
    map_arrays(lambda path, tensor: None if tensor.isfinite().all() else found.append(path), tree)
    return found
