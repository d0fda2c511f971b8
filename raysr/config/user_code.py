"""The user's own code that an experiment names, found without running any of it."""

import ast
import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from raysr.config.python_source import is_installed, name_imported_by, parse, run_on_import
from raysr.config.repository import is_file_reference, needs_of
from raysr.config.variables import map_texts
from raysr.errors import InputError
from raysr.records.folder import RESULT_FILE, STAGE_LIST_FILE

_IGNORED_FOLDERS = ("__pycache__", "node_modules", "mlflow-artifacts", "mlruns")
# A folder that holds one of these is a Python environment or a run.
_MARKER_FILES = ("pyvenv.cfg", "conda-meta", "mlflow.db", RESULT_FILE, STAGE_LIST_FILE)


def is_reference(text: str) -> bool:
    """Whether the text is a `module:Name` or a `path/to/file.py:Name`. No other text is ever imported."""
    module, _, name = text.partition(":")
    return module not in ("", "builtin") and name.isidentifier()


def references_in(values: Any) -> list[str]:
    """Every `module:Name` in nested mappings and lists."""
    if isinstance(values, dict | list | tuple):
        inner = values.values() if isinstance(values, dict) else values
        return list(dict.fromkeys(found for value in inner for found in references_in(value)))
    return [values] if isinstance(values, str) and is_reference(values) else []


class _Untrusted(Exception):
    """Not a ValueError, which pydantic would turn into a validation error on its way out."""


_is_trusted: ContextVar[Callable[[str], bool]] = ContextVar("is_trusted", default=lambda reference: True)


@contextmanager
def importing_only(is_trusted: Callable[[str], bool], source: object) -> Iterator[None]:
    """Inside the block, `check_trusted` refuses any other `module:Name`. `source` names the file."""
    token = _is_trusted.set(is_trusted)
    try:
        yield
    except _Untrusted as reference:
        module, _, name = str(reference).partition(":")
        if module == "__main__":
            raise InputError(
                f"{source} was trained with {name}, which a script or notebook defined. In Python, pass "
                f"trust={name}. For a command, put it in a file such as mine.py, and add --trust mine:{name}"
            ) from None
        raise InputError(
            f"{source} was trained with {reference}, and importing that runs its code. "
            f"If you know the code, add --trust {reference}"
        ) from None
    finally:
        _is_trusted.reset(token)


def check_trusted(reference: str) -> None:
    """To be called before importing what a file names."""
    if not _is_trusted.get()(reference):
        raise _Untrusted(reference)


def with_stand_ins(values: Any, trusted: Collection[str]) -> Any:
    """The values, with each `__main__:Name` replaced by a trusted `module:Name` of that name, if any.

    A trusted `path/to/file.py:Name` likewise replaces that file and name in any other folder.
    """
    stand_ins: dict[str, str] = {}
    for reference in filter(is_reference, trusted):
        module, _, name = reference.partition(":")
        if module != "__main__":
            stand_ins.setdefault(f"__main__:{name}", reference)
    files = {each.rpartition("/")[2]: each for each in trusted if is_file_reference(each)}
    for reference in filter(is_file_reference, references_in(values)):
        if reference not in trusted:
            stand_ins[reference] = files.get(reference.rpartition("/")[2], reference)
    return map_texts(values, lambda text: stand_ins.get(text, text))


def definitions_in_main(values: Any) -> dict[str, Any]:
    """The named classes that the running script or notebook defines. Other processes cannot import them."""
    names = [each.partition(":")[2] for each in references_in(values) if each.startswith("__main__:")]
    return {name: getattr(sys.modules["__main__"], name) for name in names}


def define_in_main(definitions: dict[str, Any]) -> None:
    vars(sys.modules["__main__"]).update(definitions)


def own_files(values: Any) -> dict[str, Path]:
    """The Python files that importing the named modules can run, by their path from an import root.

    Installed packages are left out, unless they are installed as editable. A file that is given by its
    path also brings the arrays that it names.
    """
    files, waiting = _named_by(values)
    seen = set()
    while waiting:
        name = waiting.pop()
        if name in seen or name.partition(".")[0] in ("", "raysr", "__main__"):
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])
        for relative, file in _module_files(name):
            if relative not in files:
                files[relative] = file
                waiting += _imported_by(file, file.read_bytes(), package=".".join(relative.split("/")[:-1]))
    return dict(sorted(files.items()))


def libraries_of(values: Any) -> set[str]:
    """The top-level names of the named modules, and of all that their own files may import."""
    by_path, names = _named_by(values)
    for relative, file in own_files(values).items():
        if relative not in by_path:
            names += _imported_by(file, file.read_bytes(), package=".".join(relative.split("/")[:-1]))
    return {name.partition(".")[0] for name in names}


def _named_by(values: Any) -> tuple[dict[str, Path], list[str]]:
    """The files of each `path/to/file.py:Name`, and the modules that those files or the values name."""
    files: dict[str, Path] = {}
    modules: list[str] = []
    for reference in references_in(values):
        if is_file_reference(reference):
            own, libraries = needs_of(reference)
            files |= own
            modules += libraries
        else:
            modules.append(reference.partition(":")[0])
    return files, modules


def files_below(folder: Path) -> Iterator[Path]:
    """The files in a folder and its sub-folders, without hidden files, environments and runs."""
    for place, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not _is_ignored(Path(place, name)))
        yield from (Path(place, name) for name in sorted(names) if not name.startswith("."))


def _is_ignored(folder: Path) -> bool:
    named = folder.name.startswith(".") or folder.name in _IGNORED_FOLDERS
    return named or any((folder / marker).exists() for marker in _MARKER_FILES)


def _module_files(name: str) -> Iterator[tuple[str, Path]]:
    """The file of the module `a.b`, or for `a.b.*` all those of that package."""
    top, *inner = name.split(".")
    try:
        spec = None if top in sys.stdlib_module_names else importlib.util.find_spec(top)
    except ValueError:  # a module that was made in memory
        return
    if spec is None:
        return
    for place in map(Path, spec.submodule_search_locations or [spec.origin or ""]):
        if is_installed(place):
            continue
        path = place.joinpath(*inner)
        if path.name == "*":
            candidates = list(files_below(path.parent))
        elif (path / "__init__.py").is_file():
            candidates = [path / "__init__.py"]
        else:
            candidates = [Path(f"{path}.py") if inner else place]
        for file in candidates:
            if file.suffix == ".py" and file.is_file():
                yield file.relative_to(place.parent).as_posix(), file


@functools.lru_cache(maxsize=4096)
def _imported_by(file: Path, source: bytes, package: str) -> tuple[str, ...]:
    """The names of the modules that a file of this package may import. Some name no module."""
    return tuple(_imports_in(parse(file, source), file, package))


def _imports_in(tree: ast.AST, file: Path, package: str) -> Iterator[str]:
    for node in run_on_import(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = _absolute("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names if alias.name != "*")
        elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            texts = (each.value for each in ast.walk(node.value) if isinstance(each, ast.Constant))
            yield from (f"{package}.{text!s}" for text in texts if file.name == "__init__.py")
        elif (name := name_imported_by(node)) is not None:
            # A computed name, as in BasicSR's `archs/__init__.py`, can be any module of a package.
            yield f"{package}.*" if name == "*" else _absolute(name, package)


def _absolute(name: str, package: str) -> str:
    """Empty for a relative name that leads out of every package."""
    try:
        return importlib.util.resolve_name(name, package)
    except ImportError:
        return ""
