"""The built-in tasks, one folder each.

A folder registers its presets in its `__init__.py` as `PRESETS = {name: "module:EnvClass"}`, and keeps their settings
beside it as `name.yaml`. Listing them imports no simulator.
"""

import pkgutil
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any


def _folders() -> dict[str, ModuleType]:
    folders = (import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__) if found.ispkg)
    return {name: folder for folder in folders for name in getattr(folder, "PRESETS", ())}


def presets() -> dict[str, Path]:
    """The settings file of each preset."""
    return {name: Path(folder.__path__[0], f"{name}.yaml") for name, folder in _folders().items()}


def unity_scenes() -> dict[str, dict[str, Any]]:
    """For each ML-Agents behaviour that a task stands in for, the settings that make it most like Unity's scene."""
    return {
        name: scene for folder in _folders().values() for name, scene in getattr(folder, "UNITY_SCENES", {}).items()
    }


def glossaries() -> dict[str, dict[str, tuple[str, str]]]:
    """For each system that a task follows, its settings: what each means, and what takes its place here."""
    return {name: terms for folder in _folders().values() for name, terms in getattr(folder, "GLOSSARIES", {}).items()}


def env_class(preset: str) -> Any:
    """The preset's `BatchEnv` class, built as `cls(cls.Options(...), setup)`; or its `Game`, which takes no `setup`."""
    folder = _folders()[preset]
    module, name = folder.PRESETS[preset].split(":")
    return getattr(import_module(f"{folder.__name__}.{module}"), name)
