"""Acts on a module if, and when, the program imports it. Imports nothing heavy itself."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class AfterImport:
    """Calls `action` with the module once it has been run, and before the importer gets any name from it."""

    def __init__(self, name: str, action: Callable[[ModuleType], Any]) -> None:
        self._name, self._action = name, action
        if (module := sys.modules.get(name)) is None:
            sys.meta_path.insert(0, self)
        elif getattr(module.__spec__, "_initializing", False):
            _when_finished(module, action)
        else:
            action(module)

    def cancel(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, fullname: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if fullname != self._name:
            return None
        others = (each for each in sys.meta_path if not isinstance(each, AfterImport) and hasattr(each, "find_spec"))
        spec = next(filter(None, (finder.find_spec(fullname, path, target) for finder in others)), None)
        if spec and (loader := spec.loader) and hasattr(loader, "__dict__"):
            execute = loader.exec_module

            def execute_then_act(module: ModuleType) -> None:
                del loader.exec_module
                execute(module)
                self._action(module)

            loader.exec_module = execute_then_act  # type: ignore[method-assign]
        return spec


def _when_finished(module: ModuleType, action: Callable[[ModuleType], Any]) -> None:
    """For a module that is half run, such as the one whose `import torch` started the watch."""
    spec: Any = module.__spec__
    plain = type(spec)

    def notice(spec: Any, name: str, value: Any) -> None:
        object.__setattr__(spec, name, value)
        if name == "_initializing" and not value:  # importlib's last act, also if the module has failed
            spec.__class__ = plain
            if module.__name__ in sys.modules:
                action(module)

    spec.__class__ = type(plain.__name__, (plain,), {"__setattr__": notice})
