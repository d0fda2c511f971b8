"""Imports the file of a `path/to/file.py:Name`, from a repository that is not installed.

Its modules get private names and an `__import__` of their own. So neither `sys.path` nor a `basicsr` in
`sys.modules` is touched, also by an import inside a function, and each repository keeps its own helpers.
"""

import ast
import builtins
import functools
import hashlib
import importlib.util
import os
import re
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from types import ModuleType, SimpleNamespace
from typing import Any

from raysr.config.repository import PROGRAMS, Source, is_registry

_importing = threading.RLock()
_have_run: set[Source] = set()
_running: set[Source] = set()
_programs: dict[Any, str] = {}


def import_file(source: Source) -> ModuleType:
    """A package's `__init__.py` is not run yet: BasicSR's would import every network and all of training."""
    place = hashlib.sha256(os.fsencode(f"{source.repository.top}:{source.path}")).hexdigest()[:12]
    name = re.sub(r"\W", "_", f"file_{place}_{source.path.stem}")
    with _importing:
        if name not in sys.modules:
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = str(source.file or source.path)
            module.__spec__ = ModuleSpec(name, None, origin=module.__file__)
            own_builtins = vars(builtins) | {"__import__": functools.partial(_import, source)}
            vars(module)["__builtins__"] = own_builtins
            _have_run.discard(source)
            if source.is_package:
                module.__path__ = [str(source.path)]
                vars(module)["__getattr__"] = functools.partial(_member, source)
            else:
                _run(source, module)
        return sys.modules[name]


def _run(source: Source, module: ModuleType) -> None:
    with _importing:
        if source in _have_run or source.file is None:
            return
        _have_run.add(source)
        # Here a module can begin before its package. What that takes from it is left to `_member`.
        statements = [each for each in source.statements if not _is_too_early(source, each)]
        _running.add(source)
        try:
            exec(compile(ast.Module(statements, []), source.file, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[module.__name__]
            raise
        finally:
            _running.remove(source)


def _is_too_early(source: Source, statement: ast.stmt) -> bool:
    if not source.is_package or not isinstance(statement, ast.ImportFrom):
        return False
    found, parts = source.start_of(statement.module or "", statement.level)
    for part in parts:
        found = found.child(part) if found else None
    return found in _running


def _compiled(package: Source, name: str) -> ModuleType | None:
    """An extension that was built in place, such as BasicSR's deformable convolution."""
    spec = PathFinder.find_spec(name, [str(package.path)])
    if spec is None or not isinstance(spec.loader, ExtensionFileLoader):
        return None
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def _member(package: Source, name: str) -> Any:
    """What a package holds, for as little as has to be run for it."""
    if name.startswith("__") and not package.binds(name):  # `inspect` asks every module for such names
        raise AttributeError(name)
    module, child = import_file(package), package.child(name)
    if passed_on := package.import_of(name):
        origin, level, original = passed_on
        return getattr(_import(package, origin, fromlist=[original], level=level), original)
    if child is None and (compiled := _compiled(package, name)):
        return compiled
    if child is None or package.binds(name):
        _run(package, module)
    if name in vars(module):
        return vars(module)[name]
    if child is None:
        raise AttributeError(f"{package.path} has no '{name}'")
    return import_file(child)


def _import(
    importer: Source,
    name: str,
    globals: Any = None,
    locals: Any = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> Any:
    """`__import__` for the statements of one module."""
    if fromlist and not level and is_registry(name):
        return _Registries(name.partition(".")[0])
    start, parts = importer.start_of(name, level)
    if start is None:
        if level:
            raise ImportError(f"{importer.path} imports from above {importer.repository.top}")
        library = builtins.__import__(name, None, None, fromlist or ())
        if library is importlib:
            return SimpleNamespace(**vars(library) | {"import_module": functools.partial(_by_name, importer)})
        return library
    source = start
    for part in parts:
        if (child := source.child(part)) is None:
            if fromlist and (compiled := _compiled(source, part)):
                return compiled
            raise ModuleNotFoundError(f"{source.path} has no module '{part}'")
        source = child
    if fromlist and (functions := _put_off(source, fromlist)):
        return functions
    module = import_file(source)
    if "*" in (fromlist or ()):
        _run(source, module)
    return module if fromlist else import_file(start)


def _by_name(importer: Source, name: str, package: str | None = None) -> Any:
    """`importlib.import_module` for one module."""
    bare = name.lstrip(".")
    level = len(name) - len(bare)
    if not level and importer.start_of(bare, 0)[0] is None:
        return importlib.import_module(name)
    return _import(importer, bare, fromlist=["*"], level=level)


def _put_off(source: Source, names: Sequence[str]) -> SimpleNamespace | None:
    """Functions of a program's `utils`, each of which imports its module when it is called.

    Architectures import a logger or a downloader that they seldom call, and those need the program's every
    dependency.
    """
    folder = source.path.parent
    if source.is_package or folder.name != "utils" or folder.parent.name not in PROGRAMS:
        return None
    definitions = (each for each in source.statements if isinstance(each, ast.FunctionDef))
    if not {each.name for each in definitions if not each.decorator_list} >= set(names):
        return None

    def later(name: str) -> Callable[..., Any]:
        return lambda *arguments, **named: getattr(import_file(source), name)(*arguments, **named)

    return SimpleNamespace(**{name: later(name) for name in names})


class _Registries:
    """Stands for `utils.registry`, and for each registry in it. A network is found by its file instead."""

    def __init__(self, program: str) -> None:
        self._program = program

    def __getattr__(self, name: str) -> "_Registries":
        if not name.endswith("_REGISTRY"):
            raise AttributeError(f"raysr's registry can only `register`, and has no `{name}`")
        return self

    def register(self, obj: Any = None, suffix: str | None = None) -> Any:
        if obj is None:
            return self.register
        _programs[obj] = self._program
        return obj


def program_of(factory: Any) -> str | None:
    """The one of `PROGRAMS` that a class or function has registered with."""
    return _programs.get(factory)
