"""Short names for the settings of a sweep."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from raysr.redaction import redact, redact_values
from raysr.views.wording import format_value


def setting_names(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """As in `spectrum=fft, lr=0.001`: as little of each key and value as tells the settings apart."""
    keys = list(dict.fromkeys(key for setting in settings for key in setting))
    values = {key: [setting[key] for setting in settings if key in setting] for key in keys}
    return [
        ", ".join(
            f"{_short_key(key, keys)}={_short_value(each[key], values[key])}" for key in keys if key in each
        )
        for each in settings
    ]


def _short_key(key: str, keys: Sequence[str]) -> str:
    parts = key.split(".")
    # Alone, these would not say what they belong to.
    length = 2 if parts[-1] in ("type", "weight", "weights") else 1
    while length < len(parts) and sum(other.split(".")[-length:] == parts[-length:] for other in keys) > 1:
        length += 1
    return ".".join(parts[-length:]).removesuffix(".type")


def _short_value(value: Any, options: Sequence[Any]) -> str:
    others = [each for each in options if each != value]
    text = format_value(_telling(value, options))
    if any(format_value(_telling(each, options)) == text for each in others):  # they round alike
        return redact(json.dumps(redact_values(value), ensure_ascii=False))
    return text


def _telling(value: Any, options: Sequence[Any]) -> Any:
    """A part's type, with only the arguments in which it differs from other options of that type."""
    if not (isinstance(value, dict) and "type" in value):
        return value
    alike = [each for each in options if isinstance(each, dict) and each.get("type") == value["type"]]
    return {k: v for k, v in value.items() if k == "type" or any(each.get(k) != v for each in alike)}
