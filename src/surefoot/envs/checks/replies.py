"""What a Python env's methods return and raise, in terms of the user's own code."""

import re
import sysconfig
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from surefoot.envs.batch import Failure
from surefoot.envs.checks.values import Malformed, describe
from surefoot.errors import EnvError

RETURNS = {"reset": ("observation", "info"), "step": ("observation", "reward", "terminated", "truncated", "info")}
_OLD_API = {
    "reset": "In the old Gym API it returned the observation alone.",
    "step": "In the old Gym API it returned `done` in place of `terminated` and `truncated`.",
}
_OURS = str(Path(__file__).parents[2])
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_WRAPPING = {"gymnasium", "pettingzoo", "stable_baselines3"}


class Relayed(Exception):
    """Carries the `Failure` of an env inside a vector env. Unlike some exceptions, it can cross a pipe."""


def breach(env: Any, method: str, complaint: object) -> EnvError:
    name = type(getattr(env, "unwrapped", env)).__name__
    return EnvError(f"{name}.{method}() broke the env's contract: {complaint}.")


def _should_return(method: str) -> str:
    return f"It must return ({', '.join(RETURNS[method])}). {_OLD_API[method]}".removesuffix(".")


def unpack(reply: Any, method: str, info_types: Any = Mapping) -> tuple[Any, ...]:
    """The parts of what `reset` or `step` returned."""
    if not isinstance(reply, tuple | list) or len(reply) != len(RETURNS[method]):
        raise Malformed(f"it returned {describe(reply)}. {_should_return(method)}")
    if not isinstance(reply[-1], info_types):
        raise Malformed(f"its info is {describe(reply[-1])}, and should be a dict. {_should_return(method)}")
    return tuple(reply)


def _old_api(error: BaseException, method: str, innermost: str) -> str | None:
    """A wrapper that trips over an old reply raises in its own code, and says nothing of the user's."""
    if method not in RETURNS or not (innermost.startswith(_OURS) or _WRAPPING & set(Path(innermost).parts)):
        return None
    if isinstance(error, TypeError) and re.search(r"reset\(\) got an unexpected keyword.*(seed|options)", str(error)):
        return "it must take the keyword arguments seed and options, and return (observation, info)"
    if isinstance(error, TypeError | ValueError) and re.search("values to unpack|cannot unpack", str(error)):
        return f"a wrapper could not unpack what it returned ({error}). {_should_return(method)}"
    return None


def failure_from(error: BaseException, env: Any, method: str, index: int = 0, in_reset: bool = False) -> Failure:
    """For an exception from the user's `method`. Raises EnvError if it shows that the env breaks its contract."""
    if isinstance(error, EnvError):
        raise error
    inner: Any = error
    while isinstance(inner, Relayed):  # AsyncVectorEnv raises a copy around the original.
        inner = inner.args[0]
        if isinstance(inner, Failure):
            return Failure(index, inner.cause, inner.message, in_reset, line=inner.line, traceback=inner.traceback)
    frames = traceback.extract_tb(error.__traceback__)
    if complaint := _old_api(error, method, frames[-1].filename):
        raise breach(env, method, complaint) from error
    foreign = [frame for frame in frames if not frame.filename.startswith((_OURS, "<"))]
    own = [frame for frame in foreign if not frame.filename.startswith(_INSTALLED)] or foreign
    line = (own[-1].filename, own[-1].lineno or 0) if own else None
    message = f"{method}() raised {type(error).__name__}: {error}".rstrip(":. ")
    text = "".join(traceback.format_exception(error))
    return Failure(index, "env-error", message, in_reset, line=line, traceback=text)


def raise_failures(failures: list[Failure]) -> None:
    """For those who step an env without the guard."""
    for failure in failures:
        if not failure.harmless:
            raise EnvError(f"{failure.message}, in env {failure.env}.\n{failure.traceback}".strip())
