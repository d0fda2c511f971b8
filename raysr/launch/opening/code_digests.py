"""A hash of each definition in the user's own modules, without comments, formatting and callbacks."""

import ast
import functools
import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from raysr.config.user_code import own_files

CodeDigests = dict[str, dict[str, str]]
"""For each file, the hash of each name that it defines."""

_OTHER_STATEMENTS = "the statements at its top level"


def digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def meaning(node: Any) -> Any:
    """A syntax tree as plain values that are alike in each version of Python, without docstrings."""
    if isinstance(node, list):
        return [meaning(each) for each in node if not _does_nothing(each)]
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if not isinstance(node, ast.AST):
        return node
    fields = ((name, meaning(value)) for name, value in ast.iter_fields(node))
    return type(node).__name__, [(name, value) for name, value in fields if value not in (None, [])]


def _does_nothing(node: Any) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def module_digests(references: list[str], callbacks: Collection[str]) -> CodeDigests:
    """Those of the modules that `references` name, and of all that these import."""
    files = {name: file.read_bytes() for name, file in own_files(references).items()}
    sources = tuple((name, files.pop(name)) for name in list(files) if name.endswith(".py"))
    arrays = {name: {"its values": hashlib.sha256(content).hexdigest()} for name, content in files.items()}
    return _digests(sources, tuple(references), tuple(callbacks)) | arrays


@functools.lru_cache(maxsize=8)  # each start asks several times, and a repository can have hundreds of files
def _digests(
    sources: tuple[tuple[str, bytes], ...], references: tuple[str, ...], callbacks: tuple[str, ...]
) -> CodeDigests:
    statements = {name: list(_statements(ast.parse(source))) for name, source in sources}
    named = {part for reference in references for part in re.split("[:./]", reference)}
    kept = _without_callbacks(statements, named, {each.partition(":")[2] for each in callbacks})
    modules = set(map(_module_name, statements))
    found: CodeDigests = {}
    for file in kept:
        used = _names_in(statements[file])
        by_name: dict[str, list[Any]] = defaultdict(list, {_OTHER_STATEMENTS: []})
        for statement in kept[file]:
            # Such a module is imported for what it does to others.
            package = (statement.name or "").partition(".")[0]
            acts = isinstance(statement.node, ast.Import) and package in modules - used
            name = _OTHER_STATEMENTS if acts or statement.name is None else statement.name
            by_name[name].append(meaning(statement.node))
        found[file] = {name: digest(nodes) for name, nodes in by_name.items()}
    return found


@dataclass(eq=False)
class _Statement:
    """One at the top level of a file."""

    node: ast.stmt
    name: str | None
    """What it defines, if that is all it does."""

    def __post_init__(self) -> None:
        nodes = list(ast.walk(self.node))
        self.uses = {each.id for each in nodes if isinstance(each, ast.Name)} - {self.name or ""}
        dotted = [each.name for each in nodes if isinstance(each, ast.alias)]
        dotted += [each.module or "" for each in nodes if isinstance(each, ast.ImportFrom)]
        dotted += [each.attr for each in nodes if isinstance(each, ast.Attribute)]
        self.reaches = {part for name in dotted for part in name.split(".")}
        """The modules that it imports, and the names that it may take from other modules."""


def _statements(tree: ast.Module) -> Iterator[_Statement]:
    for node in tree.body:
        match node:
            case ast.ClassDef() | ast.FunctionDef() | ast.AsyncFunctionDef():
                yield _Statement(node, node.name)
            case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)):
                yield _Statement(node, name)
            case ast.Import():
                for alias in node.names:
                    yield _Statement(ast.Import([alias]), alias.asname or alias.name)
            case ast.ImportFrom():
                for alias in node.names:
                    single = ast.ImportFrom(node.module, [alias], node.level)
                    yield _Statement(single, None if alias.name == "*" else alias.asname or alias.name)
            case ast.If() if ast.unparse(node.test) == "__name__ == '__main__'" and not node.orelse:
                pass
            case _ if not _does_nothing(node):
                yield _Statement(node, None)


def _without_callbacks(
    statements: dict[str, list[_Statement]], named: set[str], callbacks: set[str]
) -> dict[str, list[_Statement]]:
    """Leave out the callbacks, and then each definition and each file that only they use."""
    aside = {each for file in statements.values() for each in file if _is_callback(each, callbacks)}
    count, dropped = 0, set[str]()
    while len(aside) > count:
        count = len(aside)
        theirs = {file: [each for each in all_ if each in aside] for file, all_ in statements.items()}
        ours = {file: [each for each in all_ if each not in aside] for file, all_ in statements.items()}
        wanted, needed = _reached_from(theirs), _reached_from(ours)
        wanted_by, needed_by = _count_files(wanted), _count_files(needed)
        for file in statements:
            defined = {_module_name(file), *(each.name for each in ours[file] if each.name)}
            wanted_outside = {name for name in defined if wanted_by[name] > (name in wanted[file])}
            needed_outside = {name for name in defined if needed_by[name] > (name in needed[file])} | named
            if _module_name(file) in wanted_outside - needed_outside:
                dropped.add(file)
                aside.update(ours[file])
            only_theirs = wanted_outside | _names_in(theirs[file])
            only_theirs -= needed_outside | _names_in(ours[file])
            aside.update(each for each in ours[file] if each.name in only_theirs)
    return {
        file: [each for each in statements[file] if each not in aside]
        for file in statements
        if file not in dropped
    }


def _is_callback(statement: _Statement, callbacks: set[str]) -> bool:
    bases = statement.node.bases if isinstance(statement.node, ast.ClassDef) else []
    return statement.name in callbacks or any(ast.unparse(base).endswith("Callback") for base in bases)


def _names_in(statements: Iterable[_Statement]) -> set[str]:
    return {name for each in statements for name in each.uses}


def _reached_from(statements: dict[str, list[_Statement]]) -> dict[str, set[str]]:
    """For each file, the names that it may take from others. After `import *` that is any that it uses."""
    reached = {file: {name for each in statements[file] for name in each.reaches} for file in statements}
    return {
        file: names | _names_in(statements[file]) if "*" in names else names
        for file, names in reached.items()
    }


def _count_files(names: dict[str, set[str]]) -> Counter[str]:
    return Counter(name for of_file in names.values() for name in of_file)


def _module_name(file: str) -> str:
    path = PurePosixPath(file)
    return path.parent.name if path.stem == "__init__" else path.stem
