"""Keys, values and run names in the forms that MLflow accepts."""

import hashlib
import json
import re
from typing import Any, NamedTuple

from raysr.config import composition
from raysr.redaction import redact, redact_values
from raysr.views.wording import format_value

MAX_KEY = 250
MAX_VALUE = 6000
TRIAL_TAG = "raysr.trial_id"
PARENT_TAG = "mlflow.parentRunId"
STAGE_OF_TAG = "raysr.stage_of"


class StageOf(NamedTuple):
    """The run that a stage belongs to. All its stages share a store and an experiment."""

    name: str
    first_name: str
    """Its name before any renaming, which the experiment keeps."""
    output: str
    position: int
    """The stage's, from 1."""
    renamed: bool
    """Whether the stage last ran in a run of another name, which may be the original of a copy."""

    def tags(self, stage: str) -> dict[str, str]:
        return {STAGE_OF_TAG: self.name, "raysr.stage": stage, "raysr.stage_position": str(self.position)}


def digest(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16]


def safe_key(key: str, forbidden: str = r"[^\w/.\- :]") -> str:
    """`recall@1` becomes `recall_at_1`. Any other change adds a digest, so that two keys never merge."""
    spelled = redact(key).replace("@", "_at_")
    parts = re.sub(forbidden, "_", spelled).split("/")
    safe = re.sub(r"^\.\.", "_", "/".join(part if part.strip(".") else "_" for part in parts))
    if safe == spelled and len(safe) <= MAX_KEY:
        return safe
    return f"{safe[: MAX_KEY - 7]}-{digest(key)[:6]}"


def picture_key(key: str) -> str:
    """Stricter, since it becomes part of a file name."""
    short = key if len(key) <= 100 else f"{key[:93]}-{digest(key)[:6]}"
    return safe_key(short, forbidden=r"[^a-zA-Z0-9_/.\- ]")


def as_text(value: Any, limit: int = MAX_VALUE) -> str:
    value = redact_values(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    # A file name that is not UTF-8 holds surrogates, which no database takes.
    text = text.encode(errors="backslashreplace").decode()
    return text if len(text) <= limit else text[: limit - 3] + "..."


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, str]:
    return {safe_key(prefix + key): as_text(value) for key, value in composition.flatten(values).items()}


def trial_name(trial_id: str, params: dict[str, Any]) -> str:
    """`t003 lr=0.002 num_feat=16`: each key cut to the shortest ending that tells it from the others."""
    words = [trial_id]
    for key, value in params.items():
        parts = key.split(".")
        endings = (".".join(parts[start:]) for start in reversed(range(len(parts))))
        others = [f".{other}" for other in params if other != key]
        short = next((end for end in endings if not any(o.endswith(f".{end}") for o in others)), key)
        words.append(f"{short}={as_text(value, 40) if isinstance(value, str) else format_value(value)}")
    return as_text(" ".join(words), MAX_KEY)
