"""Watches over a user's own `BatchEnv`."""

import functools
from collections.abc import Callable
from typing import Any

from surefoot.envs.batch import BatchEnv
from surefoot.envs.bounds import Bounds
from surefoot.envs.lifetimes import Claim
from surefoot.envs.replies import breach


def supervised(env: BatchEnv) -> BatchEnv:
    """`env` itself, kept from other users until it is closed, and checked after each `step` and `reset`."""
    claim = Claim()
    claim.take([env])
    methods = {name: getattr(env, name) for name in ("step", "reset", "close")}
    allocated = env.arrays()
    bounds = [Bounds(group) for group in env.groups if env.device is None]

    def checked(method: str, *arguments: Any, **options: Any) -> None:
        methods[method](*arguments, **options)
        for name, array in env.arrays().items():
            if array is not allocated.get(name):
                raise breach(env, method, f"it replaced {name}, which must be written in place, as in array[:] = ...")
        for each in bounds:
            each.report(env.failures)

    def close() -> None:
        claim.release()
        vars(env).update(methods)
        methods["close"]()

    replaced: dict[str, Callable[..., None]] = {name: functools.partial(checked, name) for name in ("step", "reset")}
    vars(env).update(replaced, close=close)
    return env
