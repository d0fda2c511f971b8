"""A score's key, and whether two scores can be compared."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from raysr.redaction import without_secrets

Mode = Literal["max", "min"]
"""Which way a score is better."""

Facts = dict[str, Any]
"""All that a run's scores depend on, as `Style.all_facts` gives it."""


class ScoreKey(NamedTuple):
    """A metric on a validation set. As text it is `<set>/<metric>`, or without a set the metric alone."""

    set: str
    metric: str

    @classmethod
    def parse(cls, text: str) -> "ScoreKey":
        name, _, metric = text.rpartition("/")
        return cls(name, metric)

    def __str__(self) -> str:
        return f"{self.set}/{self.metric}" if self.set else self.metric


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """What one score means. Two scores can be compared if their fingerprints are equal."""

    protocol: Any
    """What all the scores of the run depend on."""
    settings: Any = None
    """Those of an added metric, without their secrets."""
    digest: str | None = None
    """A hash of those settings, in which weights count by their content. It decides where both have one."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Fingerprint) or self.protocol != other.protocol:
            return False
        return (
            self.digest == other.digest if self.digest and other.digest else self.settings == other.settings
        )


def fingerprint(facts: Facts, score: str) -> Fingerprint:
    shared = {key: value for key, value in facts.items() if key != "metrics"}
    # How LR was made is there for the reader. The hashes of the sets cover it.
    shared["protocol"] = {key: value for key, value in protocol_in(facts).items() if key != "lr"}
    protocol = json.loads(json.dumps(without_secrets(shared)))
    if (added := facts.get("metrics", {}).get(ScoreKey.parse(score).metric)) is None:
        return Fingerprint(protocol)
    settings = without_secrets(added["settings"])
    # The digest covers the secrets too, which can be renewed.
    return Fingerprint(protocol, settings, added["fingerprint"] if settings == added["settings"] else None)


def scored_alike(first: Facts, second: Facts, scores: Iterable[str | None]) -> bool:
    """Whether the protocols agree, and these scores mean the same. Other metrics may come and go."""
    return all(
        fingerprint(first, score) == fingerprint(second, score) for score in ["", *filter(None, scores)]
    )


def metric_fingerprints(facts: Facts) -> dict[str, Fingerprint]:
    """Those of the added metrics by name, whatever the protocol."""
    added = facts.get("metrics", {})
    return {name: fingerprint({"metrics": added}, name) for name in added}


def protocol_in(facts: Facts) -> dict[str, Any]:
    """A style of one's own can give any value under this name."""
    protocol = facts.get("protocol", {})
    return protocol if isinstance(protocol, dict) else {"protocol": protocol}


def baseline_name(facts: Facts) -> str:
    """Only the styles whose baseline is bicubic have `bits` in their protocol."""
    return "bicubic" if "bits" in protocol_in(facts) else "baseline"
