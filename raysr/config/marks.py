"""What a key means to a run, as a mark on its field: `log_every: Annotated[Interval, Mark.FREE]`."""

import enum
import functools
from collections.abc import Iterator
from types import UnionType
from typing import Any, Union, get_args, get_origin

from pydantic import BaseModel


class Mark(enum.Enum):
    """A mark on a section holds for all the keys inside it."""

    FREE = enum.auto()
    """It has no effect on what is learned, so it can change when a run continues."""
    FOR_SWEEPS = enum.auto()
    """A single run learns the same whatever it is."""
    HOUSEKEEPING = enum.auto()
    """It cannot change which trial of a sweep wins."""
    SCORING = enum.auto()
    """Scores under another value cannot be compared."""
    DECIDING = enum.auto()
    """It names the score that decides."""
    WHOLE_RUN = enum.auto()
    """All trials share it, so it cannot be swept."""
    LENGTH = enum.auto()
    """It is chosen in proportion to the run's length. The type `Interval` has this mark."""
    READ = enum.auto()
    """It names files that the run reads. The type `Location` has this mark."""


def has_mark(annotation: Any, mark: Mark) -> bool:
    """Also inside an `Annotated`, a union or a tuple."""
    return annotation is mark or any(has_mark(inner, mark) for inner in get_args(annotation))


@functools.cache
def marked(section: type[BaseModel], *marks: Mark) -> tuple[str, ...]:
    """The dotted keys that have one of the marks, also in the sections that this one can have."""
    return tuple(_marked(section, marks, ()))


def _marked(section: type[BaseModel], marks: tuple[Mark, ...], around: tuple[type, ...]) -> Iterator[str]:
    for name, field in section.model_fields.items():
        key, annotation = field.alias or name, field.annotation
        if any(has_mark(field.rebuild_annotation(), mark) for mark in marks):
            yield key
            continue
        members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
        for inner in members:
            if isinstance(inner, type) and issubclass(inner, BaseModel) and inner not in around:
                yield from (f"{key}.{each}" for each in _marked(inner, marks, (*around, section)))
