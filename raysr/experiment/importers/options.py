"""Reads the keys of an option file, and keeps track of them so that none is dropped silently."""

import difflib
import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError

from raysr.config.reader import Document, KeyPath
from raysr.errors import InputError

REQUIRED: Any = object()
_LONGEST_NAME = 100


@dataclass(frozen=True)
class Located:
    """A converted value and the line of the option file that it came from, for later error messages."""

    value: Any
    origin: str


@dataclass
class KeyUsage:
    """What became of a file's keys, and the notes for the user."""

    program: str
    """The one that the file was written for."""
    read: set[KeyPath] = field(default_factory=set)
    ignored: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unsupported: list[str] = field(default_factory=list)
    """A message for each key without which something else might be trained or scored."""


_adapter = functools.cache(TypeAdapter)


class Options:
    """One section of an option file. A key that is null counts as absent, as it does in BasicSR."""

    def __init__(self, document: Document, values: dict[str, Any], path: KeyPath, usage: KeyUsage) -> None:
        self._document = document
        self._values = {key: value for key, value in values.items() if value is not None}
        self._written = values.keys()
        self._path = path
        self._usage = usage

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def spelling(self, key: str, older: str) -> str:
        """Which of a key's two names this file uses. Early versions of BasicSR used `older`."""
        if key in self and self.peek(older) == self.peek(key):
            self.ignore(older)
        return older if older in self and key not in self else key

    def is_null(self, key: str) -> bool:
        return key in self._written and key not in self

    def peek(self, key: str) -> Any:
        """The value as it is written, or None. The key stays unread."""
        return self._values.get(key)

    def is_loss(self, key: str) -> bool:
        value = self._values[key]
        return isinstance(value, dict) and (key.endswith("_opt") or "loss_weight" in value)

    def get(self, key: str, kind: Any = Any, default: Any = REQUIRED) -> Any:
        self._usage.read.add((*self._path, key))
        if key not in self:
            if default is REQUIRED:
                raise self.error(key, f"{self._usage.program} needs this key too. Add it.")
            return default
        try:
            return _adapter(kind).validate_python(self._values[key])
        except ValidationError as error:
            problem = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise self.error(key, f"{problem}, not {self._values[key]!r:.80}") from None

    def copy(self, key: str, kind: Any = Any, default: Any = None) -> Located | None:
        """The key's value with its line, to put into the experiment as it is."""
        return self.located(self.get(key, kind, default), key)

    def located(self, value: Any, *key: str) -> Located | None:
        """A computed value with the line of this section, or of one of its keys."""
        return None if value is None else Located(value, self._document.locate((*self._path, *key)))

    def section(self, key: str, *, required: bool = True) -> "Options":
        values = self.get(key, dict[str, Any], REQUIRED if required else {})
        self._usage.read.remove((*self._path, key))  # its keys are tracked one by one
        return Options(self._document, values, (*self._path, key), self._usage)

    def entries(self, key: str) -> list["Options"]:
        """The sections in a list."""
        listed = self.get(key, list[dict[str, Any]])
        return [
            Options(self._document, values, (*self._path, key, str(place)), self._usage)
            for place, values in enumerate(listed)
        ]

    def ignore(self, *keys: str) -> None:
        """Marks keys that raysr has no use for and that do not affect learning."""
        unread = self.unread()
        for key in dict.fromkeys(keys):
            if key in unread:
                self._usage.read.add((*self._path, key))
                self._usage.ignored.append(".".join((*self._path, key)))

    def note(self, key: str, message: str) -> None:
        self._usage.read.add((*self._path, key))
        self._usage.notes.append(self._document.describe((*self._path, key), message))

    def refuse(self, key: str, message: str) -> None:
        """Marks a key that affects learning and cannot be carried over. The translation goes on."""
        self._usage.read.add((*self._path, key))
        self._usage.unsupported.append(self._document.describe((*self._path, key), message))

    def refuse_section(self, key: str = "type", message: str | None = None) -> None:
        """Refuses the whole section for one of its keys."""
        self.refuse(key, message or f"'{self.get(key)}' has no counterpart here")
        self.discard()

    @property
    def has_refusals(self) -> bool:
        """Whether any key of the file has been refused so far."""
        return bool(self._usage.unsupported)

    def error(self, key: str, message: str) -> InputError:
        return InputError(self._document.describe((*self._path, key), message))

    def unread(self) -> list[str]:
        """The keys that nothing has looked at, or into."""
        asked = self._asked()
        return [key for key in self if key not in asked]

    def _asked(self) -> set[str]:
        """The keys that the translation has asked this section for, whether it has them or not."""
        depth = len(self._path)
        return {path[depth] for path in self._usage.read if path[:depth] == self._path and path[depth:]}

    def discard(self) -> None:
        """Says nothing of the remaining keys, since the whole section has been dealt with."""
        self._usage.read.update((*self._path, key) for key in self)

    def refuse_unknown(self, keys: Iterable[str]) -> None:
        """Refuses these keys whatever their values, and offers a known key that is spelt alike."""
        missing = self._asked() - set(self)
        for key in keys:
            alike = difflib.get_close_matches(key, missing, n=1, cutoff=0.8)
            self.refuse(key, "has no counterpart here" + (f". Did you mean '{alike[0]}'?" if alike else ""))

    def refuse_switched_on(self, keys: Iterable[str]) -> None:
        for key in keys:
            if _is_switched_on(self._values[key]):
                self.refuse_unknown([key])
            else:
                self.ignore(key)

    def refuse_the_rest(self) -> None:
        """Refuses each unread key that is switched on, here and in every section below."""
        self.refuse_switched_on(self.unread())
        for key in self:
            if (*self._path, key) not in self._usage.read:
                self.section(key).refuse_the_rest()


def _is_switched_on(value: Any) -> bool:
    if isinstance(value, dict) and (value.get("loss_weight") == 0 or value.get("enabled") is False):
        return False
    return bool(value)


def as_name(text: object) -> str | None:
    """BasicSR takes any text as a name; here names become folders and MLflow keys."""
    return re.sub(r"[^\w\-.]+", "-", str(text))[:_LONGEST_NAME].strip("-.") or None


def unwrap(value: Any, path: KeyPath = (), origins: dict[KeyPath, str] | None = None) -> Any:
    """Plain values without the keys that are None. Their lines go into `origins`."""
    origins = {} if origins is None else origins
    if isinstance(value, Located):
        origins[path], value = value.origin, value.value
    if isinstance(value, dict):
        return {key: unwrap(one, (*path, key), origins) for key, one in value.items() if one is not None}
    if isinstance(value, list | tuple):
        return [unwrap(one, (*path, str(place)), origins) for place, one in enumerate(value)]
    return value
