"""A section of an option file that remembers which of its keys were read, so that the rest can be listed."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError

from raysr.config.reader import Document, KeyPath
from raysr.errors import InputError
from raysr.redaction import redact

REQUIRED: Any = object()
_LONGEST_NAME = 100


@dataclass(frozen=True)
class Sourced:
    """A value of the experiment with the line that it came from, which later errors point at."""

    value: Any
    origin: str


@dataclass
class Ledger:
    """What became of a file's keys."""

    read: set[KeyPath] = field(default_factory=set)
    needless: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


class Options:
    """A key that is null counts as absent, as it does for BasicSR."""

    def __init__(self, document: Document, values: dict[str, Any], path: KeyPath, ledger: Ledger) -> None:
        self._document = document
        self._values = {key: value for key, value in values.items() if value is not None}
        self._written = values.keys()
        self._path = path
        self._ledger = ledger

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def spelling(self, key: str, older: str) -> str:
        """The name that this file has for a key that early versions of BasicSR called otherwise."""
        return older if older in self and key not in self else key

    def is_null(self, key: str) -> bool:
        return key in self._written and key not in self

    def get(self, key: str, kind: Any = Any, default: Any = REQUIRED) -> Any:
        self._ledger.read.add((*self._path, key))
        if key not in self:
            if default is REQUIRED:
                raise self.refusal(key, "BasicSR needs this key too. Add it.")
            return default
        try:
            return _adapter(kind).validate_python(self._values[key])
        except ValidationError as error:
            problem = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise self.refusal(key, f"{problem}, not {self._values[key]!r:.80}") from None

    def carry(self, key: str, kind: Any = Any, default: Any = None) -> Sourced | None:
        """The key's value, for the experiment."""
        return self.sourced(self.get(key, kind, default), key)

    def sourced(self, value: Any, *key: str) -> Sourced | None:
        """A value that was worked out from this section, or from one of its keys."""
        return None if value is None else Sourced(value, self._document.locate((*self._path, *key)))

    def section(self, key: str, *, required: bool = True) -> "Options":
        values = self.get(key, dict[str, Any], REQUIRED if required else {})
        self._ledger.read.remove((*self._path, key))  # its keys are accounted for one by one
        return Options(self._document, values, (*self._path, key), self._ledger)

    def pass_over(self, *keys: str) -> None:
        """These have no counterpart, and no effect on what is learned."""
        for key in keys:
            if (*self._path, key) not in self._ledger.read and self.get(key, default=None) is not None:
                self._ledger.needless.append(".".join((*self._path, key)))

    def note(self, key: str, message: str) -> None:
        self._ledger.read.add((*self._path, key))
        self._ledger.notes.append(self._point_at(key, message))

    def refusal(self, key: str, message: str) -> InputError:
        return InputError(self._point_at(key, message))

    def note_unread(self) -> None:
        for key, value in self._values.items():
            path = (*self._path, key)
            if path in self._ledger.read:
                continue
            if isinstance(value, dict) and any(read[: len(path)] == path for read in self._ledger.read):
                self.section(key).note_unread()
            else:
                self.note(key, "has no counterpart here, so it is left out")

    def _point_at(self, key: str, message: str) -> str:
        path = (*self._path, key)
        return redact(f"{self._document.locate(path)}: {'.'.join(path)}: {message}")


def as_name(text: object) -> str | None:
    """BasicSR takes any text as a name; here names become folders and MLflow keys."""
    return re.sub(r"[^\w\-.]+", "-", str(text))[:_LONGEST_NAME].strip("-.") or None
