"""`settings.json`: what a run was last started with."""

import json
from typing import Any, NamedTuple

from pydantic import BaseModel, field_validator

from raysr.errors import InputError
from raysr.records.folder import RunFolder
from raysr.records.formats import SETTINGS
from raysr.records.migrate import (
    forks_restart_schedules,
    former_defaults,
    former_stage_keys,
    former_translation,
    with_stretch,
)
from raysr.records.result import RunRecord
from raysr.redaction import redact_values
from raysr.storage.paths import StoredPath

DEFAULTS = 2
"""The version of today's defaults. A run records the version that it began with."""


def as_recorded(values: dict[str, Any]) -> dict[str, Any]:
    """As JSON data without secrets. From Python, an override can hold any object."""
    return dict(redact_values(json.loads(json.dumps(values, default=str))))


class WholeFile(BaseModel):
    """A run's experiment as it was given, with all its stages: merged and overridden, but not resolved."""

    values: dict[str, Any]
    folder: str
    """Where its relative paths start and its modules lie."""

    @field_validator("values")
    @classmethod
    def _mask_secrets(cls, values: dict[str, Any]) -> dict[str, Any]:
        return as_recorded(values)


class Settings(BaseModel):
    """The content of `settings.json`: what the run was last started with."""

    values: dict[str, Any]
    """The resolved file."""
    file: dict[str, Any]
    """Only the keys that the file set."""
    resume_from: str | None
    defaults: int
    """The version of the defaults that the run began with."""
    given_rates: list[str] = []
    """The `lr` keys that were overrides when its values last changed, or have been since."""
    whole: WholeFile | None = None
    """None in the run of an earlier raysr."""

    @field_validator("values", "file")
    @classmethod
    def _mask_secrets(cls, values: dict[str, Any]) -> dict[str, Any]:
        return dict(redact_values(values))

    @property
    def forks_restart_schedules(self) -> bool:
        """Whether, as a fork, it takes its first step at `lr`."""
        return forks_restart_schedules(self.defaults)

    @classmethod
    def read(cls, folder: StoredPath) -> "Settings":
        settings = SETTINGS.read_model(RunFolder(folder).settings, cls)
        settings.values = with_stretch(settings.values, lambda: getattr(RunRecord.find(folder), "facts", {}))
        return settings

    @classmethod
    def find(cls, folder: StoredPath) -> "Settings | None":
        """None if they are missing or damaged. Where they matter, opening the run says which."""
        try:
            return cls.read(folder) if RunFolder(folder).settings.is_file() else None
        except InputError:
            return None

    def write(self, folder: StoredPath) -> None:
        content = {"format": SETTINGS.version, **self.model_dump()}
        RunFolder(folder).settings.write(json.dumps(content, indent=1).encode())


class Pins(NamedTuple):
    """By dotted key, the values that a run keeps, whatever a new run would get."""

    defaults: dict[str, Any]
    """They hold where the file does not set the key."""
    translated: dict[str, Any]
    """They hold against what another program's option file is translated to."""

    @classmethod
    def of(cls, values: dict[str, Any], settings: Settings | None, version: int | None) -> "Pins":
        """For a resolved file. A stage has the `version` of the defaults that it was listed under."""
        version = version or (settings.defaults if settings else DEFAULTS)
        stored = settings.values if settings else None
        return cls(former_defaults(version, values, stored), former_translation(version, stored))


def stage_pins(version: int | None) -> dict[str, Any]:
    """The keys of its own that a stage keeps, if it was listed under earlier defaults and has a source."""
    return former_stage_keys(version or DEFAULTS)
