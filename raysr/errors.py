"""The two ways a command can go wrong on purpose, and the wording that their messages share."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

_NAMED = 5


class InputError(ValueError):
    """The user's file, data or arguments are wrong. Commands exit with 2.

    `key` is the dotted key at fault. Inside a config validator it is relative to the section
    being validated. It is turned into a file and line where the error is shown.
    """

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.key = key

    def __str__(self) -> str:
        return f"{self.key}: {self.message}" if self.key else self.message


class RunError(RuntimeError):
    """The input was fine but the run could not go on. Commands exit with 1."""


class TransientError(RunError):
    """A fault that a restart from the last checkpoint may well mend."""


@contextmanager
def under_key(key: str) -> Iterator[None]:
    """Blame an `InputError` from the block on this section of the file, if the key is not empty."""
    try:
        yield
    except InputError as error:
        error.key = f"{key}.{error.key}" if key and error.key else key or error.key
        raise


def suggest(name: object, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or all of them when none is near."""
    names = {option.lower(): option for option in valid}
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    if nearest:
        return f"Did you mean '{names[nearest[0]]}'?"
    return f"Choose from: {', '.join(names.values())}." if names else "None is accepted here."


def some_of(names: Sequence[str], most: int = _NAMED) -> str:
    """The first names, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
