"""`--archs`: finds an option file's network among a repository's `*_arch.py` files, by reading them."""

import ast
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from raysr.config.python_source import parse
from raysr.config.repository import COPIES
from raysr.config.user_code import files_below
from raysr.errors import InputError, suggest

# The order in which traiNNer-redux looks. NAFNet has no registry, and takes any definition of that name.
_REGISTRIES = ("SPANDREL_REGISTRY", "ARCH_REGISTRY", "TESTARCH_REGISTRY", None)


@dataclass(frozen=True)
class _Definition:
    file: Path
    name: str
    registry: str | None
    suffix: str = ""

    def answers_to(self, wanted: str) -> bool:
        """Whatever the case, as in redux. Both programs try a name with their own suffix too."""
        registered = f"{self.name}{self.suffix}".lower()
        return registered in (f"{wanted}{suffix}".lower() for suffix in ("", "_basicsr", "_traiNNer"))


class Archs:
    """The architecture files below one folder."""

    def __init__(self, given: str | os.PathLike[str], folder: Path) -> None:
        self.given, self._folder = os.fspath(given), folder
        self._root = Path(os.path.normpath(folder / os.path.expanduser(given)))  # noqa: PTH111
        if not self._root.is_dir():
            raise InputError(f"--archs {self.given}: there is no such folder")
        files = (file for file in files_below(self._root) if file.name.endswith("_arch.py"))
        # A copy in an unpacked bundle or an MLflow model may be a stranger's.
        self._files = [file for file in files if COPIES not in file.relative_to(self._root).parts]
        if not self._files:
            raise InputError(
                f"--archs {self.given}: it holds no `*_arch.py` file. For a file of another name, write "
                "`type: path/to/file.py:Name`."
            )

    def find(self, wanted: str) -> str | None:
        """The network's `path/to/file.py:Name`."""
        word = wanted.lower().removesuffix("_basicsr").partition("_")[0].encode()
        files = (file for file in self._files if word in file.read_bytes().lower())
        found = [each for file in files for each in _definitions(file) if each.answers_to(wanted)]
        if not found:
            return None

        def rank(each: _Definition) -> tuple[int, bool, bool]:
            return _REGISTRIES.index(each.registry), bool(each.suffix), each.name != wanted

        first = min(map(rank, found))
        best = list(dict.fromkeys(self._reference(each) for each in found if rank(each) == first))
        if len(best) > 1:
            raise InputError(
                f"--archs {self.given}: '{wanted}' is defined more than once. Name a folder further down, "
                f"or write one of these as the `type`: {', '.join(best)}"
            )
        return best[0]

    def suggestion(self, wanted: str) -> str:
        return suggest(wanted, [each.name for file in self._files for each in _definitions(file)])

    def _reference(self, found: _Definition) -> str:
        if found.file.is_relative_to(self._folder):
            path = found.file.relative_to(self._folder)
        else:
            path = Path(os.path.normpath(self.given), found.file.relative_to(self._root))
        return f"{path.as_posix()}:{found.name}"


def _definitions(file: Path) -> Iterator[_Definition]:
    """What it registers. In a file that knows of no registry, all that it defines."""
    content = file.read_bytes()
    for node in parse(file, content).body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            for decorator in node.decorator_list:
                yield from _registered(decorator, file, node.name)
            if b"_REGISTRY" not in content:
                yield _Definition(file, node.name, None)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and node.value.args:
            yield from _registered(node.value, file, ast.unparse(node.value.args[0]))


def _registered(call: ast.expr, file: Path, name: str) -> Iterator[_Definition]:
    match call:
        case ast.Call(func=ast.Attribute(ast.Name(registry), "register")) if registry in _REGISTRIES:
            given = [each.value for each in call.keywords if each.arg == "suffix"]
            suffix = f"_{given[0].value!s}" if given and isinstance(given[0], ast.Constant) else ""
            yield _Definition(file, name, registry, suffix)
