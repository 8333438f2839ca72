"""Settings come in layers: the defaults, a preset, files, then overrides. Each is laid over those before it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.config import references
from surefoot.config.fields import Settings, validate
from surefoot.config.schema import FORMAT, Algorithm, Config
from surefoot.config.text import read_yaml
from surefoot.errors import UsageError, refuse_newer

Layer = dict[str, Any]
LIMITS = ("steps", "minutes", "target_return")
_SECTIONS = [name for name, field in Config.model_fields.items() if isinstance(field.default, Settings | dict)]
_WORDS_OR_PATHS = {"init_from": (), "opponent": ("self", "random", "scripted"), "demonstrations": ("task", "scripted")}
"""Keys whose value is a path, unless it is one of these words."""
_ONE_STEP = {"epochs": 1, "minibatches": 1}
_FAMILY = {"a2c": "a2c", "reinforce": "reinforce"}
_FAMILY_DEFAULTS: dict[str, Layer] = {
    "ppo": {"algorithm": Algorithm().model_dump(include=set(_ONE_STEP))},
    "a2c": {"algorithm": _ONE_STEP, "rollout_steps": 16},
    "reinforce": {"algorithm": {**_ONE_STEP, "learning_rate": 5e-3}},
}


def merge(below: Layer, above: Layer) -> Layer:
    merged = dict(below)
    for key, value in above.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both else value
    return merged


def _plain(value: Any, key: str) -> Any:
    """What Python callers may pass, as values that config.yaml can hold."""
    if isinstance(value, Mapping):
        return {name: _plain(item, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, key) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if callable(value):
        return references.name_of(value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise UsageError(f"{key} is a {type(value).__name__}, which config.yaml cannot hold. Make it inside your function.")


def _anchor(value: Any, key: str, folder: Path) -> Any:
    if isinstance(value, dict):
        # Below `env`, the names are the user's own.
        return {
            _anchor(name, "", folder): _anchor(item, key if key == "env" else name, folder)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_anchor(item, key, folder) for item in value]
    if not isinstance(value, str):
        return value
    if key == "opponent" and value.startswith("gtp:"):
        return value  # A command.
    if key in _WORDS_OR_PATHS and value not in _WORDS_OR_PATHS[key]:
        return str(references.locate(value, folder))
    return references.anchored(value, folder)


def layer(values: Mapping[str, Any], folder: Path = Path()) -> Layer:
    """Nested settings from dotted or nested keys, with the files that they name made absolute."""
    nested: Layer = {}
    for key, given in values.items():
        value = _plain(given, key)
        if value is None and key in _SECTIONS:
            continue  # A heading with nothing under it.
        for part in reversed(str(key).split(".")):
            value = {part: value}
        nested = merge(nested, value)
    return _anchor(nested, "", folder)


def is_settings_file(source: str) -> bool:
    return source.lower().endswith((".yaml", ".yml"))


def file_layers(path: Path, seen: tuple[Path, ...] = ()) -> list[Layer]:
    """The layers of a settings file, whose `source` may be another such file."""
    if path in seen:
        raise UsageError(f"{path} is its own source.")
    values = read_yaml(path)
    refuse_newer(path, values.get("format"), FORMAT)
    own = layer(values, path.parent)
    if not isinstance(own.get("source"), str):
        raise UsageError(f"{path} needs a line that says what to train on, such as `source: gym:CartPole-v1`.")
    if is_settings_file(own["source"]):
        return [*file_layers(references.locate(own.pop("source"), path.parent), (*seen, path)), own]
    return [own]


def _family(values: Layer) -> str | None:
    algorithm = values.get("algorithm")
    name = algorithm.get("name") if isinstance(algorithm, dict) else None
    return None if name is None else _FAMILY.get(str(name), "ppo")


def combine(layers: list[Layer]) -> Config:
    """The settings that result from `layers`, lowest first."""
    values: Layer = {"algorithm": {"name": "ppo"}}
    for above in layers:
        if any(above.get(limit) is not None for limit in LIMITS):
            values |= dict.fromkeys(LIMITS)
        if (family := _family(above)) not in (None, _family(values)):
            # PPO's many passes over a rollout would be wrong for A2C and REINFORCE, which do not correct for them.
            values = merge(values, _FAMILY_DEFAULTS[str(family)])
        values = merge(values, above)
    return validate(Config, values)
