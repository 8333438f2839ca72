"""Which method a run has: by its `algorithm.name`, by what its source makes, or by the name that it has stored."""

import operator
from collections.abc import Mapping
from typing import Any

from surefoot.config import hints
from surefoot.config.schema import Config, is_own_algorithm
from surefoot.envs.batch import BatchEnv
from surefoot.envs.game import Game
from surefoot.errors import NewerFormat, UsageError
from surefoot.methods.alphazero.method import AlphaZeroMethod
from surefoot.methods.off_policy.method import OffPolicyMethod
from surefoot.methods.on_policy.method import OnPolicyMethod
from surefoot.methods.own.method import OwnMethod
from surefoot.runs.checkpoints import method_name
from surefoot.sources.making import World
from surefoot.sources.settings import layers_of, settle
from surefoot.training.algorithm import algorithm_named
from surefoot.training.method import Method

_OFF_POLICY, _OWN = OffPolicyMethod(), OwnMethod()
METHODS: tuple[Method, ...] = (OnPolicyMethod(), _OFF_POLICY, AlphaZeroMethod(), _OWN)
"""The first that plays a kind of world is the default for it."""
_WORDS: dict[type, str] = {BatchEnv: "an env", Game: "a Game"}


def stored_method(record: Mapping[str, Any]) -> Method:
    """That of a checkpoint's record, or of an incident's evidence."""
    name = method_name(record)
    for method in METHODS:
        if method.name == name:
            return method
    raise NewerFormat(f"That run was trained by the method {name}, which this surefoot does not have. Upgrade it.")


def _method_named(algorithm: str) -> Method:
    if is_own_algorithm(algorithm):
        return _OFF_POLICY if algorithm_named(algorithm).replays else _OWN
    return next(method for method in METHODS if algorithm in method.algorithms)


def method_for(config: Config, world: World | None = None) -> Method:
    named = _method_named(config.algorithm.name)
    if world is None or named.plays is world.kind:
        return named
    if named.plays is Game:
        wanted = f"surefoot.{named.plays.__name__}"
        raise UsageError(f"algorithm.name={config.algorithm.name} needs a {wanted}, and {config.source} is not one.")
    return next(method for method in METHODS if method.plays is world.kind)


def configure(source: Any, overrides: Mapping[str, Any]) -> Config:
    """The settings for a SOURCE, as far as they can be told without running the user's code."""
    stack = layers_of(source, overrides)
    asked = settle(stack)
    return settle(stack, method_for(asked).defaults(asked))


def refuse_unused(config: Config, method: Method) -> None:
    """Refuse a setting that only other algorithms read, also among a policy's own."""
    _refuse_unused(config, method)
    for name in config.policies:
        own = config.of_policy(name)
        try:
            _refuse_unused(own, method)
        except UsageError as error:
            raise UsageError(f"policies.{name}: {error}") from None


def _refuse_unused(config: Config, method: Method) -> None:
    if config.algorithm.name not in method.algorithms and _method_named(config.algorithm.name) is not method:
        known = " or ".join(method.algorithms)
        raise UsageError(
            f"algorithm.name={config.algorithm.name}: {config.source} is {_WORDS[method.plays]}. Use {known}."
        )
    read_here, defaults = method.keys(config.algorithm.name), Config(source=config.source)
    readers: dict[str, list[tuple[Method, str]]] = {}
    for other in METHODS:
        for name in other.algorithms:
            for key in (key for key in other.keys(name) if key not in read_here):
                readers.setdefault(key, []).append((other, name))
    if config.algorithm.options and not is_own_algorithm(config.algorithm.name):
        raise UsageError("algorithm.options is for your own algorithm, as algorithm.name=FILE.py:NAME.")
    for key, others in readers.items():
        if (value := operator.attrgetter(key)(config)) == operator.attrgetter(key)(defaults):
            continue
        if alike := [name for other, name in others if other.plays is method.plays]:
            setting = f"{key}={value}" if isinstance(value, str | float | int) else key
            raise UsageError(
                f"{setting} does not apply to algorithm.name={config.algorithm.name}, only to {', '.join(alike)}."
                f"{hints.for_other_algorithm(key)}"
            )
        raise UsageError(
            f"{key} does not apply to {_WORDS[method.plays]}, which {config.source} is. "
            f"It applies only to {_WORDS[others[0][0].plays]}."
        )
