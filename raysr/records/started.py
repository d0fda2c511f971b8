"""A trial's `started.json`: the `Started` report of its latest start, which no other file holds in full."""

import dataclasses
import json

from raysr.records.formats import START
from raysr.records.reports import Started
from raysr.redaction import redact_values
from raysr.storage.paths import StoredPath

_FILE = "started.json"


def write_started(trial: StoredPath, report: Started) -> None:
    content = {"format": START.version, "report": redact_values(dataclasses.asdict(report))}
    (trial / _FILE).write(json.dumps(content, default=str).encode())


def read_started(trial: StoredPath) -> Started | None:
    return Started(**START.read_json(trial / _FILE)["report"]) if (trial / _FILE).is_file() else None
