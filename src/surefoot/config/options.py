"""An env's options: from Python to the form that a run stores, and back to just what was given.

A value that YAML or JSON would change is stored as a dict whose one key names its type, such as `{$tuple: [3, 4]}`.
"""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.config import references
from surefoot.config.variables import expand
from surefoot.errors import UsageError

CALLABLE, PATH = "$callable", "$path"
_TUPLE, _SET, _ARRAY, _ITEMS, _FLOAT = "$tuple", "$set", "$array", "$items", "$float"
_TAGS = (CALLABLE, PATH, _TUPLE, _SET, _ARRAY, _ITEMS, _FLOAT)
_SCALARS = (type(None), bool, int, float, str)


def tag_of(value: Any) -> str | None:
    key = next(iter(value)) if isinstance(value, Mapping) and len(value) == 1 else None
    return key if isinstance(key, str) and key in _TAGS else None


def stored(value: Any, key: str) -> Any:
    """A copy of `value` that config.yaml holds exactly. `key` is its setting, for the message."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, np.generic) and type(value.item()) in _SCALARS:
        return value.item()
    # The options themselves become keyword arguments, so only there does the kind of mapping not matter.
    if type(value) is dict or (isinstance(value, Mapping) and key in ("env", "env.wrappers")):
        return _stored_mapping(value, key)
    if type(value) is list:
        return [stored(item, key) for item in value]
    if type(value) is tuple:
        return {_TUPLE: stored(list(value), key)}
    if type(value) is set:
        return {_SET: stored(sorted(value, key=repr), key)}
    if type(value) is np.ndarray and value.dtype.kind in "biufU":
        return {_ARRAY: [value.dtype.str, list(value.shape), value.ravel().tolist()]}
    if isinstance(value, os.PathLike):
        return {PATH: os.fspath(value)}
    if callable(value):
        return {CALLABLE: references.name_of(value)}
    form = "a plain dict or list" if isinstance(value, Mapping | list) else "text in quotes"
    raise UsageError(
        f"{key} is a {type(value).__name__}, which config.yaml cannot hold. Give it as {form}, or make it "
        "inside your function."
    )


def _stored_mapping(value: Mapping[Any, Any], key: str) -> Any:
    try:
        if tag_of(value) == _FLOAT:
            return float(value[_FLOAT])
        given = value[_ITEMS] if tag_of(value) == _ITEMS else value.items()
        items = [[stored(name, key), stored(item, f"{key}.{name}")] for name, item in given]
    except (TypeError, ValueError) as error:
        raise UsageError(f"{key}: its {tag_of(value)} cannot be read ({error}).") from None
    names = [name for name, _ in items]
    plain = all(type(name) in _SCALARS for name in names) and len(set(map(str, names))) == len(names)
    return dict(items) if plain else {_ITEMS: items}


def as_json(value: Any) -> Any:
    """A stored value in strict JSON, which has no infinity, and only text for keys."""
    if isinstance(value, float) and not math.isfinite(value):
        return {_FLOAT: str(value)}
    if isinstance(value, list):
        return [as_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    if all(isinstance(name, str) for name in value):
        return {name: as_json(item) for name, item in value.items()}
    return {_ITEMS: [[as_json(name), as_json(item)] for name, item in value.items()]}


def for_env(value: Any, key: str = "env") -> Any:
    """A new copy of what was given, from a stored value. It imports the callables, and reads the variables."""
    if isinstance(value, str):
        return expand(value)
    if isinstance(value, list):
        return [for_env(item, key) for item in value]
    if not isinstance(value, dict):
        return value
    if not (tag := tag_of(value)):
        return {name: for_env(item, f"{key}.{name}") for name, item in value.items()}
    if tag == CALLABLE:
        return references.resolve(str(value[tag]), key)
    makers: dict[str, Any] = {PATH: Path, _TUPLE: tuple, _SET: set, _ARRAY: _array, _ITEMS: dict, _FLOAT: float}
    try:
        return makers[tag](for_env(value[tag], key))
    except (TypeError, ValueError) as error:
        raise UsageError(f"{key}: its {tag} cannot be read ({error}).") from None


def _array(parts: list[Any]) -> np.ndarray:
    dtype, shape, values = parts
    return np.array(values, dtype).reshape(shape)
