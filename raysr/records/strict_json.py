"""JSON that any parser reads, and its stored form, which has no secrets."""

import json
import math
from typing import Any

from raysr.redaction import redact_values


def stored_json(values: Any) -> str:
    return json.dumps(as_strict_json(redact_values(values)), indent=1, ensure_ascii=False)


def as_strict_json(value: Any) -> Any:
    """JSON has no NaN or infinity: the first becomes null, the second the text that pydantic reads back."""
    if isinstance(value, dict):
        return {key: as_strict_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_strict_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    return value
