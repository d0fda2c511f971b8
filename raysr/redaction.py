"""Keeps credentials out of what is shown or stored, and escape codes out of the terminal."""

import re
from typing import Any

# Up to the last `@`, since people paste secrets that hold `@`, `/` or `?` without escaping them.
_USER = r"[^\s/:@?]*:(?!\d+(?:/[^\s?]*)?\?)"  # and not a host, whose port a query follows
_USER_AND_PASSWORD = re.compile(rf"(?<=://)(?:{_USER}\S*|[^\s/?]+)@")
# Where the text is the URI, the password can hold spaces too.
_LEADING_URI = re.compile(rf"^([\w+]+://){_USER}.*@")
_SECRET_OPTION = re.compile(
    r"([?&;][\w-]*(?:token|secret|password|passwd|pwd|key|sig|signature|credential)[\w-]*=)[^&;\s'\"]+",
    re.IGNORECASE,
)
# Control characters but the tab and the newline, overrides of the text's direction, and undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with what a terminal would obey written out, as in `\\x1b`. Any name or value can hold it."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def redact(text: str) -> str:
    text = _USER_AND_PASSWORD.sub("***@", _LEADING_URI.sub(r"\1***@", text))
    return _SECRET_OPTION.sub(r"\1***", text)


def redact_values(values: Any) -> Any:
    """`redact` applied to every text inside nested mappings and lists."""
    if isinstance(values, dict):
        return {key: redact_values(value) for key, value in values.items()}
    if isinstance(values, list | tuple):
        return [redact_values(value) for value in values]
    return redact(values) if isinstance(values, str) else values
