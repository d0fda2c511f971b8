"""A trial's `started.json`: the `Started` report of its latest start, which no other file holds in full."""

import dataclasses
import json

from raysr.records.folder import TrialFolder
from raysr.records.formats import START
from raysr.records.reports import Started
from raysr.redaction import redact_values
from raysr.storage.paths import StoredPath


def write_started(trial: StoredPath, report: Started) -> None:
    content = {"format": START.version, "report": redact_values(dataclasses.asdict(report))}
    TrialFolder(trial).started.write(json.dumps(content, default=str).encode())


def read_started(trial: StoredPath) -> Started | None:
    file = TrialFolder(trial).started
    return Started(**START.read_json(file)["report"]) if file.is_file() else None
