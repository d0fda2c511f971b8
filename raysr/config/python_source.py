"""Reading Python files without running them."""

import ast
import functools
import site
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from raysr.errors import InputError

_IMPORTING_FUNCTIONS = ("import_module", "__import__")
_FALSE_ON_IMPORT = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")


def is_installed(place: Path) -> bool:
    roots = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    return "site-packages" in place.parts or any(place.is_relative_to(root) for root in roots)


@functools.lru_cache(maxsize=64)
def parse(file: Path, source: bytes) -> ast.Module:
    try:
        return ast.parse(source, str(file))
    except SyntaxError as error:
        raise InputError(f"{file}:{error.lineno}: {error.msg}. Mend the file, or move it away.") from None


def run_on_import(tree: ast.AST) -> Iterator[ast.AST]:
    """Every node but those that only a script's own start or a type checker reaches."""
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        yield node
        if isinstance(node, ast.If) and ast.unparse(node.test) in _FALSE_ON_IMPORT:
            waiting += node.orelse
        else:
            waiting += ast.iter_child_nodes(node)


def name_imported_by(node: ast.AST) -> str | None:
    """What a call such as `import_module` imports. A computed name gives `package.*`, or `*` alone."""
    if not isinstance(node, ast.Call) or not node.args:
        return None
    if getattr(node.func, "attr", getattr(node.func, "id", "")) not in _IMPORTING_FUNCTIONS:
        return None
    if isinstance(argument := node.args[0], ast.Constant):
        return str(argument.value)
    first = argument.values[0] if isinstance(argument, ast.JoinedStr) and argument.values else None
    package = str(first.value).rpartition(".")[0] if isinstance(first, ast.Constant) else ""
    return f"{package}.*" if package else "*"
