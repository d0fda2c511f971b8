"""Validating a document against a model, with errors that point at a file and line."""

from typing import Any, TypeVar

from pydantic import ValidationError

from raysr.config.composition import split_key
from raysr.config.fields import Section
from raysr.config.reader import Document
from raysr.config.variables import names_a_variable
from raysr.errors import InputError
from raysr.redaction import redact, redact_values

SectionT = TypeVar("SectionT", bound=Section)
_MOST_ERRORS = 20


def validate(model: type[SectionT], document: Document, **context: Any) -> SectionT:
    try:
        return model.model_validate(document.values, context=context)
    except ValidationError as error:
        lines = [_describe(problem, document) for problem in error.errors()[:_MOST_ERRORS]]
        if error.error_count() > _MOST_ERRORS:
            lines.append(f"and {error.error_count() - _MOST_ERRORS:,} more")
        raise InputError("\n".join(dict.fromkeys(lines))) from None


def point_at(document: Document, key: str | None, message: str) -> str:
    """The message as `file:line: key: message`, for a dotted key."""
    return document.describe(split_key(document.values, key) if key else (), message)


def wrong_value(expected: str, value: Any) -> str:
    message = f"{expected}, not {_shown(value)}"
    if isinstance(value, str) and names_a_variable(value):
        message += ". A variable gives only text and paths: set this key with an override, as key=$NAME."
    return message


def _shown(value: Any) -> str:
    """Masked before it is cut, since half a secret would not be recognised."""
    return redact(repr(redact_values(value)))[:80]


def _describe(problem: Any, document: Document) -> str:
    path = [str(part) for part in problem["loc"] if part != "[key]"]
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        path += [cause.key] if cause.key else []
        message = cause.message
    elif problem["type"] == "missing":
        message = "this key is required"
    elif problem["type"] in ("model_type", "dict_type"):
        message = f"expected a mapping of keys, not {_shown(problem['input'])}"
    else:
        message = str(cause) if cause else wrong_value(problem["msg"], problem["input"])
    return point_at(document, ".".join(path), message)
