"""Users' code by name: `FILE.py:NAME` and `MODULE:NAME`, and names for callables that are handed over from Python."""

import functools
import hashlib
import importlib.util
import sys
import traceback
import uuid
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from surefoot.errors import UsageError, did_you_mean

UNNAMED = "python:"
"""Starts the name of a lambda or a local function, which only the process that made it can find."""

handed_over: dict[str, Callable[..., Any]] = {}
importing: list[str] = []
"""The user's file that is being run for its definitions, if any."""


def name_of(function: Callable[..., Any]) -> str:
    """A name that `resolve` understands: in any process if the function can be imported, else in this one."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    qualname = getattr(function, "__qualname__", type(function).__name__)
    file = Path(getattr(module, "__file__", None) or "")
    if module is None or getattr(module, qualname, None) is not function or file.suffix != ".py":
        name = f"{UNNAMED}{qualname}#{uuid.uuid4().hex[:8]}"
    elif "." in module.__name__ or file.name == "__init__.py":
        name = f"{module.__name__}:{qualname}"
    else:
        name = f"{file.resolve()}:{qualname}"
    handed_over[name] = function
    return name


def handed_over_in(settings: object) -> dict[str, Callable[..., Any]]:
    """Those of the callables from Python that `settings` name, for another process."""
    return {name: function for name, function in handed_over.items() if repr(name) in repr(settings)}


def anchored(reference: str, folder: Path) -> str:
    """`reference` with an absolute file, looked for in `folder` first, so that it works from anywhere."""
    file, colon, name = reference.rpartition(":")
    return f"{locate(file, folder)}{colon}{name}" if file.endswith(".py") else reference


def locate(path: str, folder: Path) -> Path:
    given = Path(path).expanduser()
    return (folder / given if (folder / given).exists() else given).resolve()


def resolve(reference: str, key: str) -> Callable[..., Any]:
    """The callable that `reference` names. `key` is the setting that holds it, for the message."""
    if reference in handed_over:
        return handed_over[reference]
    if reference.startswith(UNNAMED):
        raise UsageError(
            f"{key} was a lambda or a local function ({reference}), which this process cannot find. "
            f"Pass it again, or give {key}=FILE.py:NAME."
        )
    where, _, name = reference.rpartition(":")
    if not where or not name:
        raise UsageError(f"{key}={reference}: should be FILE.py:NAME or MODULE:NAME.")
    if where.endswith(".py") and not Path(where).is_file():
        raise UsageError(f"{key}={reference}: there is no file {where}.")
    importing.append(where)
    try:
        module = _run_file(Path(where).resolve()) if where.endswith(".py") else _import(where)
    except Exception as error:
        raise UsageError(f"{key}={reference}: importing it failed with {describe_exception(error)}") from error
    finally:
        importing.pop()
    try:
        found = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise UsageError(f"{key}={reference}: {where} has no {name}.{did_you_mean(name, dir(module))}") from None
    if not callable(found):
        raise UsageError(f"{key}={reference}: should be a function or a class, not a {type(found).__name__}.")
    return found


def _import(module: str) -> ModuleType:
    if str(Path.cwd()) not in sys.path:  # As under `python -m`.
        sys.path.append(str(Path.cwd()))
    return importlib.import_module(module)


def _run_file(file: Path) -> ModuleType:
    name = f"{file.stem}_{hashlib.sha256(bytes(file) + file.read_bytes()).hexdigest()[:8]}"
    if name in sys.modules:
        return sys.modules[name]
    if str(file.parent) not in sys.path:  # As for a script, the files beside it can be imported.
        sys.path.append(str(file.parent))
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def describe_exception(error: BaseException) -> str:
    """The exception, and the innermost line outside surefoot and the import system, in place of a traceback."""
    package = str(Path(__file__).parents[1])
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith((package, "<"))]
    frames = [frame for frame in frames if "importlib" not in Path(frame.filename).parts]
    where = f"\n    {frames[-1].filename}:{frames[-1].lineno}   {frames[-1].line}" if frames else ""
    return f"{type(error).__name__}: {error}{where}"
