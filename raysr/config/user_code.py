"""The user's own code that an experiment names, found without running any of it."""

import ast
import importlib.util
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from raysr.errors import InputError

_REFERENCE = re.compile(r"(?!builtin:)[^\W\d][\w.]*:[^\W\d]\w*")
_NEVER_CODE = ("__pycache__", "node_modules", "mlflow-artifacts", "mlruns")
# What marks a folder as an environment or a run.
_TELLTALES = ("pyvenv.cfg", "conda-meta", "result.json", "mlflow.db")


def references_in(values: Any) -> list[str]:
    """Every `module:Name` in nested mappings and lists."""
    if isinstance(values, dict | list | tuple):
        inner = values.values() if isinstance(values, dict) else values
        return list(dict.fromkeys(found for value in inner for found in references_in(value)))
    return [values] if isinstance(values, str) and _REFERENCE.fullmatch(values) else []


def definitions_in_main(values: Any) -> dict[str, Any]:
    """The named classes that a notebook cell or the script itself defines, which nobody else can import."""
    names = [each.partition(":")[2] for each in references_in(values) if each.startswith("__main__:")]
    return {name: getattr(sys.modules["__main__"], name) for name in names}


def define_in_main(definitions: dict[str, Any]) -> None:
    vars(sys.modules["__main__"]).update(definitions)


def own_files(values: Any) -> dict[str, Path]:
    """The Python files of the named modules and of what they import, by their path from an import root.

    Installed packages are left out, unless they are installed as editable.
    """
    waiting = [reference.partition(":")[0].partition(".")[0] for reference in references_in(values)]
    seen, files = {"raysr", "__main__"}, {}
    while waiting:
        name = waiting.pop()
        if name not in seen:
            seen.add(name)
            for relative, file in _module_files(name):
                files[relative] = file
                waiting += _imported_by(file)
    return files


def files_below(folder: Path) -> Iterator[Path]:
    """Without hidden files, environments and runs."""
    for place, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not _is_litter(Path(place, name)))
        yield from (Path(place, name) for name in sorted(names) if not name.startswith("."))


def _is_litter(folder: Path) -> bool:
    named = folder.name.startswith(".") or folder.name in _NEVER_CODE
    return named or any((folder / telltale).exists() for telltale in _TELLTALES)


def _module_files(name: str) -> Iterator[tuple[str, Path]]:
    try:
        spec = None if name in sys.stdlib_module_names else importlib.util.find_spec(name)
    except ValueError:  # a module that was made in memory
        return
    if spec is None:
        return
    for place in map(Path, spec.submodule_search_locations or [spec.origin or ""]):
        if _is_installed(place):
            continue
        for file in files_below(place) if place.is_dir() else [place]:
            if file.suffix == ".py":
                yield file.relative_to(place.parent).as_posix(), file


def _is_installed(place: Path) -> bool:
    roots = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    return "site-packages" in place.parts or any(place.is_relative_to(root) for root in roots)


def _imported_by(file: Path) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes(), str(file))
    except SyntaxError as error:
        raise InputError(f"{file}:{error.lineno}: {error.msg}. Mend the file, or move it away.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
