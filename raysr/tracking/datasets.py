"""A trial's data sets, as MLflow's Dataset column lists them."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from raysr.records.reports import Started
from raysr.tracking.naming import as_text, digest

_LONGEST_NAME = 200


class Dataset(NamedTuple):
    name: str
    digest: str
    """The fingerprint of its images where there is one, else of its section."""
    source: str
    context: str


def datasets_of(values: dict[str, Any], started: Started) -> Iterator[Dataset]:
    """`values` is the trial's resolved file. The `data` of a user's style can have any shape."""
    data, fingerprints = values.get("data"), started.facts.get("validation_sets", {})
    if not (isinstance(data, dict) and "train" in data):
        data = {"train": data}
    if section := data["train"]:
        yield _dataset("train", section, started.training_data, "training")
    if sets := data.get("val"):
        named = isinstance(sets, dict) and all(isinstance(each, dict) for each in sets.values())
        for name, section in (sets if named else {"val": sets}).items():
            yield _dataset(name, section, fingerprints.get(name), "validation")


def _dataset(name: str, section: Any, fingerprint: str | None, context: str) -> Dataset:
    where = section
    if isinstance(section, dict):
        where = next(
            (section[key] for key in ("hr", "images", "bursts", "lr", "type") if section.get(key)), name
        )
    # Masked before it is shortened, since a password is known by the scheme before it.
    uri = as_text(", ".join(map(str, where)) if isinstance(where, list) else str(where))
    short = "/".join(uri.rstrip("/").split("/")[-2:])
    source = json.dumps({"uri": uri})
    return Dataset(
        as_text(f"{name}: {short}", _LONGEST_NAME), fingerprint or digest(section), source, context
    )
