"""Reads YAML text into plain values, and keeps the line of every key."""

import codecs
import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from raysr.errors import InputError
from raysr.redaction import redact

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 100_000

KeyPath = tuple[str, ...]

_TAG = "tag:yaml.org,2002:"
_EXPONENT = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+")
# YAML 1.1 reads 010 as eight and 1:30 as ninety, which nobody means.
_OCTAL_OR_BASE_60 = re.compile(r"[-+]?0\d+|.*:.*")


@dataclass
class Document:
    """The values of an experiment as they were written, with the place of each key for error messages."""

    values: Any
    origins: dict[KeyPath, str] = field(default_factory=dict)
    """Where each key was written, such as `gan.yml:12`."""

    def locate(self, path: KeyPath) -> str:
        """The origin of the key, or of the nearest enclosing key that was written."""
        while path and path not in self.origins:
            path = path[:-1]
        return self.origins.get(path, "")

    def describe(self, path: KeyPath, message: str) -> str:
        """The message as `file:line: key: message`."""
        return redact(": ".join(part for part in (self.locate(path), ".".join(path), message) if part))


def decode_text(content: bytes, source: object) -> str:
    """Decodes UTF-8, or the UTF-16 that PowerShell's `>` writes."""
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source}:{line}: not UTF-8 text. Save the file as UTF-8.") from None


def read_yaml(text: str, source: str, *, numbered: bool = True) -> Document:
    reader = _Reader(source, numbered)
    try:
        reader.check_depth(text)
        root = yaml.compose(text, Loader=yaml.SafeLoader)
        values = None if root is None else reader.convert(root, ())
    except yaml.MarkedYAMLError as error:
        raise InputError(reader.explain(error, text)) from None
    except yaml.YAMLError as error:
        raise InputError(f"{source}: not a YAML text ({error}). Save it as UTF-8.") from None
    return Document(values, {(): source, **reader.origins})


class _Reader:
    """Converts the nodes of one YAML text, within the limits on depth and size."""

    def __init__(self, source: str, numbered: bool) -> None:
        self.source = source
        self.numbered = numbered
        self.origins: dict[KeyPath, str] = {}
        self.visited = 0
        self.constructor = yaml.constructor.SafeConstructor()

    def where(self, mark: Any) -> str:
        return f"{self.source}:{mark.line + 1}" if self.numbered and mark else self.source

    def explain(self, error: yaml.MarkedYAMLError, text: str) -> str:
        mark = error.problem_mark
        if mark and text[mark.index : mark.index + 1] == "\t":
            return f"{self.where(mark)}: YAML does not allow a tab here. Use spaces."
        begun = error.context_mark
        context = f" ({error.context}, from line {begun.line + 1})" if begun and self.numbered else ""
        return redact(f"{self.where(mark)}: not valid YAML: {error.problem}{context}.")

    def too_deep(self, mark: Any) -> InputError:
        return InputError(
            f"{self.where(mark)}: nested more than {MAX_DEPTH} levels deep. "
            "Look for an unclosed bracket, or an alias inside its own anchor."
        )

    def check_depth(self, text: str) -> None:
        """PyYAML builds its nodes by recursion, so the depth is checked first, on the parser's events."""
        depth = 0
        for event in yaml.parse(text, Loader=yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise self.too_deep(event.start_mark)

    def convert(self, node: yaml.Node, path: KeyPath, depth: int = 0) -> Any:
        self.visited += 1
        if self.visited > MAX_VALUES:
            raise InputError(
                f"{self.where(node.start_mark)}: more than {MAX_VALUES:,} values once aliases are "
                "expanded. Remove the aliases that repeat other aliases."
            )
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
            key = key_node.value
            if key in own:
                raise InputError(f"{where}: `{key}` is already set on line {lines[key]}. Remove one of them.")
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
            return self.constructor.construct_object(node)
        except (ValueError, KeyError, IndexError):
            raise InputError(f"{where}: '{node.value[:40]}' cannot be read as {kind}") from None
