"""Finds and imports a user's modules, be they lone files or parts of a package that is not installed."""

import ast
import hashlib
import importlib.util
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

_added: dict[Path, dict[str, ModuleType]] = {}
"""The folders that `search` has put on `sys.path`. With each, its modules whose names another folder has taken over."""


def search(folder: Path) -> None:
    """Let imports find what is in `folder`: after all that Python finds itself, and before any earlier project."""
    if str(folder) in sys.path:
        if folder not in _added:
            return
        sys.path.remove(str(folder))
    position = next((index for index, place in enumerate(sys.path) if Path(place) in _added), len(sys.path))
    sys.path.insert(position, str(folder))
    for other in _added.keys() - {folder}:
        _set_aside(other, folder)
    for name, module in _added.get(folder, {}).items():
        sys.modules.setdefault(name, module)
    _added[folder] = {}


def _set_aside(other: Path, folder: Path) -> None:
    """Take out of `sys.modules` what came from `other` under a name that `folder` has too."""
    for top in {path.stem for pattern in ("*.py", "*/") for path in folder.glob(pattern)}:
        names = [name for name in sys.modules if name.partition(".")[0] == top] if top in sys.modules else []
        if any(_comes_from(other, name) for name in names):
            _added[other] |= {name: sys.modules.pop(name) for name in names}


def _comes_from(folder: Path, module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    top = folder / module.partition(".")[0]
    return file is not None and (Path(file).with_suffix("") == top or top in Path(file).parents)


def _require_own_siblings(file: Path) -> None:
    """Python looks in the program's own folder first, where a module may have the name of one beside `file`."""
    program = Path(sys.path[0]).resolve()
    if program == file.parent or (file.parent / "__init__.py").is_file():
        return
    for node in ast.walk(ast.parse(file.read_bytes(), file)):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names = [node.module]
        for name in names:
            own, other = (folder / f"{name}.py" for folder in (file.parent, program))
            if own != file and own.is_file() and other.is_file():
                raise ImportError(f"`import {name}` would find {other}, and not {own}. Rename one of them.")


def root_of(module: str, folders: list[str] | None = None) -> Path | None:
    """The first of `folders` that holds `module`, by default of those that imports search. Nothing is run."""
    first, *rest = module.split(".")
    for folder in [*sys.path, str(Path.cwd())] if folders is None else folders:
        spec = PathFinder.find_spec(first, [folder]) if first.isidentifier() else None
        inner = Path(folder, first, *rest)
        # Any folder passes for a namespace package, so it counts only if it holds the rest.
        if spec and (spec.origin or inner.is_dir() or inner.with_suffix(".py").is_file()):
            return Path(folder).resolve()
    return None


def file_of(module: str) -> Path | None:
    if (root := root_of(module)) is None:
        return None
    path = root.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


def offer(module: str, folder: Path) -> None:
    """If `module` is in `folder`, let imports find it there."""
    if root := root_of(module, [str(folder.absolute())]):
        search(root)


def import_module(module: str) -> ModuleType:
    offer(module, Path.cwd())  # As under `python -m`.
    return importlib.import_module(module)


def run_file(file: Path) -> ModuleType:
    """The file's module. It can import the files beside it, as a script can, and those of its package."""
    depth = _relative_depth(file)
    root = _package_root(file, depth)
    _require_own_siblings(file)
    if Path.cwd() in file.parents:
        search(Path.cwd())
    search(file.parent)
    search(root)
    if not depth:
        return _load(_own_name(file, file.read_bytes()), file)
    top, *rest = (file.parent if file.name == "__init__.py" else file.with_suffix("")).relative_to(root).parts
    return importlib.import_module(".".join([_package_name(root / top), *rest]))


def _relative_depth(file: Path) -> int:
    """The most dots in any `from . import` of the file."""
    imports = (node for node in ast.walk(ast.parse(file.read_bytes(), file)) if isinstance(node, ast.ImportFrom))
    return max((node.level for node in imports), default=0)


def _package_root(file: Path, depth: int) -> Path:
    """The folder above the file's outermost package. Within `depth`, a package needs no `__init__.py`."""
    root = file.parents[min(depth, len(file.parents) - 1)]
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    return root


def _package_name(package: Path) -> str:
    """Its own name, unless that would import something else."""
    if package.name.isidentifier():
        loaded = sys.modules.get(package.name)
        spec = loaded.__spec__ if loaded else importlib.util.find_spec(package.name)
        if spec and package in (Path(folder).resolve() for folder in spec.submodule_search_locations or ()):
            return package.name
    return _load(_own_name(package, b""), package / "__init__.py", [str(package)]).__name__


def _own_name(path: Path, content: bytes) -> str:
    return f"{path.stem.replace('.', '_')}_{hashlib.sha256(bytes(path) + content).hexdigest()[:8]}"


def _load(name: str, file: Path, package_folders: list[str] | None = None) -> ModuleType:
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, file, submodule_search_locations=package_folders)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        if file.is_file():
            spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
