"""Reads YAML text into plain values, and keeps the line of every key."""

import codecs
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from raysr.errors import InputError
from raysr.redaction import hide_secrets_in, redact

MAX_BYTES = 1_000_000
MAX_CHARACTERS = 2 * MAX_BYTES
MAX_DEPTH = 32
MAX_VALUES = 100_000

KeyPath = tuple[str, ...]

TRANSLATED_FROM: KeyPath = ("translated from",)
"""Among a document's origins, the place of the option file that it was made from."""

_NO_BREAK_SPACE = "\xa0"
_RETYPE_SPACES = "has a no-break space, as text copied from a web page can. Type the spaces again."
_TAG = "tag:yaml.org,2002:"
_EXPONENT = re.compile(r"[-+]?(\d[\d_]*(\.\d*)?|\.\d+)[eE][-+]?\d+")
# YAML 1.1 reads 010 as eight and 1:30 as ninety, which nobody means.
_OCTAL_OR_BASE_60 = re.compile(r"[-+]?0\d+|.*:.*")


@dataclass(frozen=True)
class GivenTrials:
    """The trials of a stage in which each goes on from its own earlier self."""

    plan: dict[str, dict[str, Any]]
    """Each trial's id and its swept values, both as in the earlier stage."""
    starts: dict[str, list[tuple[str, Any, str]]]
    """By the `point_of` a trial, the key, value and origin of each change that makes it start so."""


@dataclass
class Document:
    """The values of an experiment as they were written, with the place of each key for error messages."""

    values: Any
    origins: dict[KeyPath, str] = field(default_factory=dict)
    """Where each key was written, such as `gan.yml:12`."""
    files: dict[Path, str] = field(default_factory=dict)
    """From `read_file`: the text of the file, and of those that it extends."""
    given_trials: GivenTrials | None = None
    """Set where an earlier stage has decided which trials its sweep has."""

    @property
    def is_translation(self) -> bool:
        """Whether it was made from another program's option file."""
        return TRANSLATED_FROM in self.origins

    def locate(self, path: KeyPath) -> str:
        """The origin of the key, or of the nearest enclosing key that was written."""
        while path and path not in self.origins:
            path = path[:-1]
        return self.origins.get(path, "")

    def describe(self, path: KeyPath, message: str) -> str:
        """The message as `file:line: key: message`."""
        return redact(": ".join(part for part in (self.locate(path), ".".join(path)[:200], message) if part))


def value_at(values: Any, path: KeyPath) -> Any:
    for name in path:
        if isinstance(values, list) and name.isdecimal() and int(name) < len(values):
            values = values[int(name)]
        else:
            values = values.get(name) if isinstance(values, dict) else None
    return values


def decode_text(content: bytes, source: object) -> str:
    """Decodes UTF-8, or the UTF-16 that PowerShell's `>` writes."""
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source}:{line}: not UTF-8 text. Save the file as UTF-8.") from None


def read_yaml(text: str, source: str, *, numbered: bool = True, repeats: list[str] | None = None) -> Document:
    """A repeated key is an error. With `repeats`, it is told there instead, and its last value holds."""
    try:
        reader = _Reader(text, source, numbered, repeats)
        root = reader.get_single_node()
        values = None if root is None else reader.convert(root, ())
    except RecursionError:
        raise reader.too_deep(None) from None
    except yaml.MarkedYAMLError as error:
        raise InputError(reader.explain(error, text)) from None
    except yaml.YAMLError as error:
        raise InputError(f"{source}: not a YAML text ({error}). Save it as UTF-8.") from None
    hide_secrets_in(values)
    return Document(values, {(): source, **reader.origins})


class _Reader(yaml.SafeLoader):
    """Parses one YAML text and converts its nodes, within the limits on depth and size."""

    def __init__(self, text: str, source: str, numbered: bool, repeats: list[str] | None) -> None:
        super().__init__(text)
        self.source = source
        self.numbered = numbered
        self.repeats = repeats
        self.origins: dict[KeyPath, str] = {}
        self.parsed = self.visited = self.characters = 0

    def where(self, mark: Any) -> str:
        return f"{self.source}:{mark.line + 1}" if self.numbered and mark else self.source

    def explain(self, error: yaml.MarkedYAMLError, text: str) -> str:
        mark = error.problem_mark
        if mark and text[mark.index : mark.index + 1] == "\t":
            return f"{self.where(mark)}: YAML does not allow a tab here. Use spaces."
        if mark and text.startswith("```", mark.index):
            return f"{self.where(mark)}: ``` is a Markdown fence, not YAML. Remove the lines that have it."
        if mark and text.startswith("${env:", mark.index - 1):
            return f'{self.where(mark)}: inside {{...}} or [...] a variable needs quotes: "${{env:NAME}}".'
        if mark:  # after `key:` a no-break space makes only the next line fail
            for index, line in enumerate(text.split("\n")[: mark.line + 1]):
                if index >= mark.line - 1 and _NO_BREAK_SPACE in line.partition("#")[0]:
                    where = f"{self.source}:{index + 1}" if self.numbered else self.source
                    return f"{where}: {_RETYPE_SPACES}"
        begun = error.context_mark
        context = f" ({error.context}, from line {begun.line + 1})" if begun and self.numbered else ""
        return redact(f"{self.where(mark)}: not valid YAML: {error.problem}{context}.")

    def too_deep(self, mark: Any) -> InputError:
        return InputError(
            f"{self.where(mark)}: nested more than {MAX_DEPTH} levels deep. "
            "Look for an unclosed bracket, or an alias inside its own anchor."
        )

    def too_many(self, mark: Any, what: str) -> InputError:
        return InputError(
            f"{self.where(mark)}: more than {what} once aliases are expanded. Shorten the long lists, "
            "and remove aliases of long values or of other aliases."
        )

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """Stops parsing at the limit, before the nodes of a long text can fill the memory."""
        self.parsed += index is not None  # a key has no index, and counts as one with its value
        if self.parsed > MAX_VALUES:
            raise self.too_many(self.get_mark(), f"{MAX_VALUES:,} values")
        return super().compose_node(parent, index)

    def count(self, node: yaml.Node) -> None:
        """Adds a node's text to the total, which only aliases can make longer than the file."""
        self.characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if self.characters > MAX_CHARACTERS:
            raise self.too_many(node.start_mark, f"{MAX_CHARACTERS:,} characters")

    def convert(self, node: yaml.Node, path: KeyPath, depth: int = 0) -> Any:
        self.count(node)
        self.visited += 1
        if self.visited > MAX_VALUES:
            raise self.too_many(node.start_mark, f"{MAX_VALUES:,} values")
        if depth > MAX_DEPTH:
            raise self.too_deep(node.start_mark)
        if node.tag == _TAG + "map" and isinstance(node, yaml.MappingNode):
            return self.convert_mapping(node, path, depth)
        if node.tag == _TAG + "seq" and isinstance(node, yaml.SequenceNode):
            items = []
            for index, item in enumerate(node.value):
                self.origins[(*path, str(index))] = self.where(item.start_mark)
                items.append(self.convert(item, (*path, str(index)), depth + 1))
            return items
        return self.convert_scalar(node)

    def convert_mapping(self, node: yaml.MappingNode, path: KeyPath, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key_node, value_node in sorted(node.value, key=lambda pair: pair[0].tag != _TAG + "merge"):
            where = self.where(key_node.start_mark)
            if key_node.tag == _TAG + "merge":
                parents = value_node.value if isinstance(value_node, yaml.SequenceNode) else [value_node]
                for parent in reversed(parents):
                    if not isinstance(parent, yaml.MappingNode):
                        raise InputError(f"{where}: `<<` takes a mapping or a list of mappings")
                    merged |= self.convert(parent, path, depth + 1)
                continue
            if not isinstance(key_node, yaml.ScalarNode):
                raise InputError(f"{where}: a key must be a plain name")
            self.count(key_node)
            key = key_node.value
            if _NO_BREAK_SPACE in key and key_node.style is None:
                raise InputError(f"{where}: {_RETYPE_SPACES}")
            if key in own:
                repeat = f"{where}: `{key}` is already set on line {lines[key]}."
                if self.repeats is None:
                    raise InputError(f"{repeat} Remove one of them.")
                self.repeats.append(repeat)
            lines[key] = key_node.start_mark.line + 1
            self.origins[(*path, key)] = where
            own[key] = self.convert(value_node, (*path, key), depth + 1)
        return merged | own

    def convert_scalar(self, node: yaml.Node) -> Any:
        kind = node.tag.removeprefix(_TAG)
        where = self.where(node.start_mark)
        known = ("str", "timestamp", "int", "float", "bool", "null", "value")
        if not isinstance(node, yaml.ScalarNode) or kind not in known:
            raise InputError(f"{where}: the tag {node.tag} is not supported. Write a plain value.")
        if kind == "str" and node.style is None and _EXPONENT.fullmatch(node.value):
            return float(node.value.replace("_", ""))
        if kind in ("str", "timestamp", "value"):
            return node.value
        if kind in ("int", "float") and _OCTAL_OR_BASE_60.fullmatch(node.value):
            return node.value
        try:
            return self.construct_object(node)
        except (ValueError, KeyError, IndexError):
            raise InputError(f"{where}: '{node.value[:40]}' cannot be read as {kind}") from None
