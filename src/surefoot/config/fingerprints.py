"""Tells one lambda, partial or local definition from another, by its code and by the values that it holds."""

import functools
import hashlib
import re
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

MAX_DEPTH = 12


def fingerprint(function: Any) -> str:
    """The same in any process that defines `function` alike, wherever its file lies."""
    digest = hashlib.sha256()
    for word in _words(function, depth=0, seen={}):
        digest.update(f"{word}\0".encode(errors="replace"))
    return digest.hexdigest()[:12]


def _words(value: Any, depth: int, seen: dict[int, Any]) -> Iterator[str]:
    if isinstance(value, ModuleType):
        yield value.__name__
    elif isinstance(value, type | FunctionType) and _is_importable(value):
        yield value.__qualname__
    elif (parts := _parts(value)) is None:
        yield re.sub(r" at 0x\w+", "", repr(value))
    elif depth < MAX_DEPTH and id(value) not in seen:
        if not isinstance(value, tuple | frozenset):  # Whether equal constants are one object is up to Python.
            seen[id(value)] = value  # Held, so that no other object gets its id.
        yield f"{type(value).__name__} of {len(parts)}"
        for part in parts:
            yield from _words(part, depth + 1, seen)


def _is_importable(definition: type | FunctionType) -> bool:
    return getattr(sys.modules.get(definition.__module__), definition.__qualname__, None) is definition


def _parts(value: Any) -> list[Any] | None:
    """What decides how `value` behaves. None if its `repr` says that."""
    match value:
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case MethodType():
            return [value.__func__, value.__self__]
        case FunctionType():
            used = {name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__}
            return [value.__code__, value.__defaults__, value.__kwdefaults__, _captured(value), used]
        case CodeType():
            return [value.co_code, value.co_names, value.co_consts]
        case type():
            members = {name: member for name, member in vars(value).items() if name[0] != "_" or callable(member)}
            return [value.__name__, value.__bases__, members]
        case Mapping():
            return [part for item in value.items() for part in item]
        case list() | tuple():
            return list(value)
        case set() | frozenset():
            return sorted(value, key=repr)
        case np.ndarray():  # Its repr leaves most of it out.
            return [value.shape, value.tolist() if value.dtype.hasobject else hashlib.sha256(value.tobytes()).digest()]
    if type(value).__repr__ is object.__repr__ and hasattr(value, "__dict__"):
        return [type(value), vars(value)]
    return None


def _names(code: CodeType) -> list[str]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant))
    return [*code.co_names, *inner]


def _captured(function: FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # It has not been assigned yet.
            values.append(None)
    return values
