"""Which of a run's facts must stay the same for its scores to be compared."""

import json
from collections.abc import Iterable
from typing import Any

from raysr.redaction import without_secrets


def metric_facts(facts: dict[str, Any]) -> dict[str, Any]:
    """What identifies each added metric, by its name."""
    found = {name: _identity(each) for name, each in facts.get("metrics", {}).items()}
    return found | {key: without_secrets(facts[key]) for key in ("feature_distance",) if key in facts}


def _identity(metric: dict[str, Any]) -> Any:
    """Its fingerprint covers its secrets, which can be renewed. Its other settings then identify it."""
    settings = without_secrets(metric["settings"])
    return metric["fingerprint"] if settings == metric["settings"] else settings


def scored_alike(first: dict[str, Any], second: dict[str, Any], scores: Iterable[str | None]) -> bool:
    """Whether these scores mean the same under both sets of facts. Other metrics may come and go."""
    names = [score.rpartition("/")[2] for score in scores if score]

    def compared(facts: dict[str, Any]) -> Any:
        rest = {key: value for key, value in facts.items() if key not in ("metrics", "feature_distance")}
        # How LR was made is there for the reader, and older runs lack it. The sets' fingerprints cover it.
        rest["protocol"] = {key: value for key, value in facts.get("protocol", {}).items() if key != "lr"}
        return json.loads(
            json.dumps([without_secrets(rest), [metric_facts(facts).get(name) for name in names]])
        )

    return bool(compared(first) == compared(second))


def baseline_name(facts: dict[str, Any]) -> str:
    """Only the styles whose baseline is bicubic have `bits` in their protocol."""
    return "bicubic" if "bits" in facts.get("protocol", {}) else "baseline"
