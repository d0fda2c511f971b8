"""Validating a document against a model, with errors that point at a file and line."""

from typing import Any, TypeVar

from pydantic import ValidationError

from raysr.config.composition import split_key
from raysr.config.fields import Section, as_mistake
from raysr.config.reader import Document
from raysr.errors import InputError

SectionT = TypeVar("SectionT", bound=Section)
_MOST_ERRORS = 20


def validate(model: type[SectionT], document: Document, **context: Any) -> SectionT:
    """Give a `context` only for the user's own file. Without one, no variable is read into an address."""
    try:
        return model.model_validate(document.values, context=context)
    except ValidationError as error:
        mistakes = map(as_mistake, error.errors()[:_MOST_ERRORS])
        lines = [point_at(document, each.key, each.message) for each in mistakes]
        if error.error_count() > _MOST_ERRORS:
            lines.append(f"and {error.error_count() - _MOST_ERRORS:,} more")
        raise InputError("\n".join(dict.fromkeys(lines))) from None


def point_at(document: Document, key: str | None, message: str) -> str:
    """The message as `file:line: key: message`, for a dotted key."""
    return document.describe(split_key(document.values, key) if key else (), message)
