"""Scores, times and values as people read them."""

import json
import math
from typing import Any, Literal

from raysr.redaction import printable, redact, redact_values

_LONGEST_VALUE = 48
_UNITS = ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB"))


def format_score(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "-"
    return f"{value:.2f}" if abs(value) >= 10 else f"{value:z.4f}"


def format_difference(score: float, other: float, mode: Literal["max", "min"]) -> str:
    """As in `0.76 worse`. It has as many decimals as the scores, or more where those would all be zero."""
    if score == other:
        return "the same"
    size = abs(score - other)
    text = f"{size:.{2 if abs(score) >= 10 else 4}f}"
    word = "better" if (score > other) == (mode == "max") else "worse"
    return f"{text if float(text) else f'{size:.1g}'} {word}"


def format_seconds(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}h{minutes % 60:02d}m" if minutes >= 60 else f"{minutes}m{rest:02d}s"


def format_bytes(size: float) -> str:
    unit, name = next(((unit, name) for unit, name in _UNITS if size >= unit), _UNITS[-1])
    return f"{size / unit:,.{1 if size < 10 * unit else 0}f} {name}"


def format_age(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit} ago"
    return f"{seconds:.0f} s ago"


def format_value(value: Any) -> str:
    """A mapping is its type and then its arguments, as in `edsr(num_block=4, res_scale=0.125)`."""
    text, longest = (
        printable(redact(_spelled(redact_values(value)))),
        _LONGEST_VALUE * (1 + isinstance(value, dict)),
    )
    return text if len(text) <= longest else f"{text[:12]}...{text[15 - longest :]}"


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        named = isinstance(value.get("type"), str)
        keys = ", ".join(f"{k}={_spelled(each)}" for k, each in value.items() if not (named and k == "type"))
        return value["type"] + (keys and f"({keys})") if named else f"({keys})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_spelled, value))}]"
    return (
        value if isinstance(value, str) else f"{value:.3g}" if isinstance(value, float) else json.dumps(value)
    )
