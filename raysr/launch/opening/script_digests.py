"""A hash of each class, function and constant of a script or notebook that a run depends on.

A notebook has no file, and a script holds much that is no part of the run, so this follows the live objects.
"""

import argparse
import ast
import dataclasses
import dis
import functools
import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from raysr.launch.opening.code_digests import digest, meaning
from raysr.redaction import without_secrets

_ADDING_METHODS = ("add", "append", "clear", "extend", "insert", "pop", "setdefault", "update")


class ScriptDigests:
    """Reads the given definitions of `__main__`, and all that they use."""

    def __init__(self, definitions: Mapping[str, Any]) -> None:
        self.references: list[str] = []
        """What they take from modules, as `module:Name`."""
        self._definitions: dict[str, list[Any]] = defaultdict(list)
        self._values: dict[str, Any] = {}
        self._written: set[str] = set()
        self._fields: dict[str, Any] = {}
        self._attributes: set[str] = set()
        self._seen: set[int] = set()
        self._inside: list[int] = []
        for name, value in definitions.items():
            self._add_value(name, value)

    @property
    def digests(self) -> dict[str, str]:
        """A value that the code itself writes, such as a counter, is state and is left out.

        Of an object that holds settings, only the fields that the code mentions count.
        """
        fields = {
            name: value for name, value in self._fields.items() if name.rpartition(".")[2] in self._attributes
        }
        constants = {
            name: value
            for name, value in (self._values | fields).items()
            if name.rpartition(".")[2] not in self._written
        }
        return {name: digest(value) for name, value in (constants | self._definitions).items()}

    def _add_value(self, name: str, value: Any) -> None:
        if not _is_secret(name, value):
            self._values[name] = self._describe(value)
        for field, each in _fields_of(value).items():
            if not _is_secret(field, each):
                self._fields[f"{name}.{field}"] = self._describe(each)

    def _describe(self, value: Any) -> Any:
        if id(value) in self._inside:  # a list can hold itself
            return getattr(value, "__qualname__", None)
        self._inside.append(id(value))
        description = self._describe_kind(value)
        self._inside.pop()
        return description

    def _describe_kind(self, value: Any) -> Any:
        match value:
            case Enum():
                return self._describe(value.value)
            case None | int() | float() | complex() | str() | bytes():
                return repr(value)
            case list() | tuple():
                return [self._describe(each) for each in value]
            case set() | frozenset():
                return sorted(repr(self._describe(each)) for each in value)
            case dict():
                return self._describe(list(value.items()))
            case property():
                return self._describe([value.fget, value.fset])
            case functools.cached_property():
                return self._describe(value.func)
            case functools.partial():
                return self._describe([value.func, value.args, value.keywords])
            case CodeType():
                return value.co_code, value.co_names, self._describe(value.co_consts)
            case ModuleType():
                self.references.append(f"{value.__name__}:__name__")
                return value.__name__
            case FunctionType() if value.__globals__.get("__name__") == "__main__":
                self._add_function(value)
                return value.__qualname__
            case type() if value.__module__ == "__main__":
                self._add_class(value)
                return value.__qualname__
            case type() | FunctionType() if not hasattr(value, "__wrapped__"):
                self.references.append(f"{value.__module__}:{value.__name__}")
                return value.__qualname__
            case staticmethod() | classmethod():
                return self._describe(value.__func__)
            case _ if "__wrapped__" in getattr(value, "__dict__", ()):
                return self._describe(value.__wrapped__)
        return self._describe(type(value))

    def _is_new(self, value: object) -> bool:
        new = id(value) not in self._seen
        self._seen.add(id(value))
        return new

    def _add_class(self, kind: type) -> None:
        if not self._is_new(kind):
            return
        members = {
            name: value
            for name, value in vars(kind).items()
            if not name.startswith("__") or isinstance(value, FunctionType)
        }
        self._definitions[kind.__qualname__].append([self._describe(kind.__bases__), sorted(members)])
        for name, value in members.items():
            self._add_value(f"{kind.__qualname__}.{name}", value)

    def _add_function(self, function: FunctionType) -> None:
        if not self._is_new(function):
            return
        code, name = function.__code__, function.__qualname__
        tree = _source_tree(code)
        defaults = self._describe([function.__defaults__, function.__kwdefaults__])
        self._definitions[name].append([meaning(tree) if tree else self._describe(code), defaults])
        if tree is not None:
            self._written.update(_written_names(tree))
            self._attributes.update(each.attr for each in ast.walk(tree) if isinstance(each, ast.Attribute))
        for used in _global_names(code):
            if used in function.__globals__:
                self._add_value(used, function.__globals__[used])
        for used, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the variable was never given a value
                self._add_value(f"{name}.{used}", cell.cell_contents)


def _is_secret(name: str, value: Any) -> bool:
    return isinstance(value, str) and not without_secrets({name: value})


def _fields_of(value: Any) -> dict[str, Any]:
    is_dataclass = dataclasses.is_dataclass(type(value))
    holds_settings = is_dataclass or isinstance(value, argparse.Namespace | SimpleNamespace)
    return dict(getattr(value, "__dict__", {})) if holds_settings else {}


def _source_tree(code: CodeType) -> ast.AST | None:
    """None for code that was typed at a prompt or generated, and for a lambda within a longer statement."""
    try:
        source = inspect.getsource(code)
        return ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
    except (OSError, SyntaxError):
        return None


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _written_names(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Global() | ast.Nonlocal():
                yield from node.names
            case ast.Attribute(ctx=ast.Store()) if ast.unparse(node.value) != "self":
                yield node.attr
            case ast.Subscript(ctx=ast.Store()):
                yield ast.unparse(node.value).rpartition(".")[2]
            case ast.Attribute() if node.attr in _ADDING_METHODS:
                yield ast.unparse(node.value).rpartition(".")[2]
