"""From what a user asks to train on, to settings and to a `BatchEnv` or a `Game`."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import torch

from surefoot import tasks
from surefoot.config import hints, layers, mlagents, modules, options, paths, references, variables
from surefoot.config.fields import validate
from surefoot.config.games import GAME_DEFAULTS
from surefoot.config.schema import FORMAT, Config
from surefoot.config.text import read_yaml
from surefoot.envs.batch import BatchEnv, Setup
from surefoot.envs.foreign import MAX_PYTHON_ENVS, Recipe
from surefoot.envs.game import Game, GameFound
from surefoot.errors import UsageError, import_extra, refuse_newer
from surefoot.policy.board import fastest_precision
from surefoot.runs import stored
from surefoot.training import trainer_file
from surefoot.training.scale.launch import outside_launcher, ranks_here

MAX_DEFAULT_THREADS = 8


def configure(source: Any, overrides: Mapping[str, Any], game: bool = False) -> Config:
    """The settings for a SOURCE, a callable or a `Config`, with dotted or nested `overrides` on top.

    `game` says that the source is known to make a `Game`, which only calling it can show.
    """
    above = layers.layer(overrides)
    if isinstance(source, Config):
        below = [layers.layer(source.model_dump(exclude_unset=True, exclude={"env"}) | {"env": source.env})]
    elif isinstance(source, str | os.PathLike) and layers.is_settings_file(os.fspath(source)):
        below = _file_layers(Path(source).expanduser().absolute(), above, ())
    elif isinstance(source, str | os.PathLike) or callable(source):
        below = [layers.layer({"source": source})]
    else:
        raise UsageError(f"The source is a {type(source).__name__}. Give a name, or a function that makes the env.")
    return settle([*below, above], game)


def settle(stack: list[layers.Layer], game: bool = False) -> Config:
    """The settings that layers give, lowest first, over the preset that they name. It runs none of the user's code."""
    name = next((each["source"] for each in reversed(stack) if "source" in each), None)
    presets = tasks.presets()
    if not isinstance(name, str):
        raise UsageError(f"The source is a {type(name).__name__}. Give a name, or a function that makes the env.")
    if name not in presets and (":" not in name or hints.is_gym_id(name)):
        raise UsageError(
            f"Unknown source {name}.{hints.for_source(name, presets, gymnasium.registry)} Give a preset "
            f"({', '.join(presets)}), a YAML file, gym:ID, FILE.py:NAME or MODULE:NAME."
        )
    stack = [layers.layer(read_yaml(presets[name])), *stack] if name in presets else stack
    config = layers.combine(stack)
    if game or is_game(config):
        config = layers.combine([GAME_DEFAULTS | {"precision": fastest_precision(config.device)}, *stack])
    if name in presets:
        unexpanded = {key: value for key, value in config.env.items() if variables.has_variable(str(value))}
        config.env = _options(config).model_dump(mode="json") | unexpanded
    if outside := outside_launcher():
        config.workers = outside[1]
    config.threads = config.threads or default_threads(ranks_here(config.workers), config.env_workers)
    return config


def default_threads(processes: int, env_workers: int = 0) -> int:
    """For each of so many processes on this machine."""
    return max(1, min(cores() // processes - env_workers, MAX_DEFAULT_THREADS))


def is_game(config: Config) -> bool:
    return config.algorithm.name == GAME_DEFAULTS["algorithm"]["name"]


def _file_layers(path: Path, above: layers.Layer, seen: tuple[Path, ...]) -> list[layers.Layer]:
    """The layers of a settings file, whose `source` may be another such file."""
    for file in (each for each in (path, path.resolve()) if stored.is_stored(each)):
        return [stored.read_settings(file).vetted(above)]
    if (path := path.resolve()) in seen:
        raise UsageError(f"{path} is its own source.")
    values = read_yaml(path)
    if mlagents.is_trainer_file(values):
        return [trainer_file.translate(values, path, above, lambda settings: make_env(settle([settings]), seed=0))]
    refuse_newer(path, values.get("format"), FORMAT)
    if not isinstance(values.get("source"), str):
        raise UsageError(hints.for_file(path, values))
    own = layers.layer(values, path.parent)
    for module in paths.modules_in(own):
        modules.offer(module, path.parent)
    if not layers.is_settings_file(own["source"]):
        return [own]
    below = references.locate(own.pop("source"), path.parent)
    return [*_file_layers(below, layers.merge(own, above), (*seen, path)), own]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _options(config: Config) -> Any:
    return validate(tasks.env_class(config.source).Options, options.for_env(config.env), "env.")


def require_device(device: str) -> None:
    kind, _, index = device.partition(":")
    count = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}[kind]
    if int(index or 0) >= count:
        raise UsageError(f"device={device}: torch {torch.__version__} finds no such device here. Use device=cpu.")


def require_envs_for_workers(config: Config) -> None:
    if config.num_envs < config.workers * max(1, config.env_workers):
        raise UsageError(f"num_envs={config.num_envs} is the total, and too few for workers={config.workers}.")


def env_record(config: Config) -> dict[str, Any]:
    """The settings that decide the episodes under way, as a checkpoint keeps them."""
    return config.model_dump(include={"source", "num_envs", "workers"}) | {"env": options.as_json(config.env)}


def plays_as_stored(config: Config, state: Mapping[str, Any]) -> bool:
    """Whether the episodes in a checkpoint's `state` can go on under these settings."""
    now = env_record(config)  # A resume has checked the source, whose name may have changed.
    return all(now[key] == value for key, value in state["env"].items() if key != "source")


def derive_seed(seed: int, *purpose: object) -> int:
    """A seed for one purpose, unrelated to those for others."""
    return int.from_bytes(hashlib.sha256(repr((seed, *purpose)).encode()).digest()[:7], "big")


def _recipe(config: Config) -> Recipe:
    source = variables.expand(config.source)
    for module in paths.modules_in({"source": source}):
        modules.offer(module, Path.cwd())
    return Recipe(source, config.env, references.handed_over_in([config.source, config.env]))


def own_game(config: Config) -> Game | None:
    """What the user's code makes, if that is a `Game`."""
    if config.source in tasks.presets() or config.source.startswith(("gym:", "unity:")):
        return None
    return _recipe(config).build_game()


def make_game(config: Config) -> Game:
    game = own_game(config)
    if config.source in tasks.presets() and issubclass(kind := tasks.env_class(config.source), Game):
        game = kind(_options(config))
    if game is None:
        raise UsageError(f"algorithm.name=alphazero needs a surefoot.Game, and {config.source} is not one.")
    return game


def make_env(config: Config, seed: int, num_envs: int | None = None, evaluation: bool = False) -> BatchEnv:
    require_device(config.device)
    needs_state = config.algorithm.name == "mappo" and not evaluation
    setup = Setup(num_envs or config.num_envs, seed, config.device, config.threads or 1, evaluation, needs_state)
    if config.source in tasks.presets():
        from surefoot.envs.compiled import CompiledEnv

        kind = tasks.env_class(config.source)
        if issubclass(kind, Game):
            raise GameFound(config.source)
        compiled = issubclass(kind, CompiledEnv)
        if config.env_workers:
            reason = "is compiled, and uses `threads`" if compiled else "runs in the trainer's process"
            raise UsageError(f"env_workers is for your own Python envs. {config.source} {reason}.")
        if compiled and config.device.startswith("cuda"):
            import_extra("numba.cuda", "cuda")
        return kind(_options(config), setup)
    if config.source.startswith("unity:"):
        from surefoot.envs.unity import make_unity

        return make_unity(variables.expand(config.source.removeprefix("unity:")), options.for_env(config.env), setup)
    recipe = _recipe(config)
    if not config.env_workers:
        return recipe.build(setup)
    if not config.env_workers <= config.num_envs <= MAX_PYTHON_ENVS:
        raise UsageError(f"num_envs={config.num_envs} must lie between env_workers and {MAX_PYTHON_ENVS}.")
    from surefoot.envs.workers import EnvWorkers

    return EnvWorkers(recipe, setup, min(config.env_workers, setup.num_envs))
