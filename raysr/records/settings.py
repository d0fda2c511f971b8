"""`settings.json`: what a run was last started with."""

import json
from typing import Any

from pydantic import BaseModel, field_validator

from raysr.records.folder import RunFolder
from raysr.records.formats import SETTINGS
from raysr.records.migrate import with_stretch
from raysr.records.result import RunRecord
from raysr.redaction import redact_values
from raysr.storage.paths import StoredPath


class Settings(BaseModel):
    """The content of `settings.json`: what the run was last started with."""

    values: dict[str, Any]
    """The resolved file."""
    file: dict[str, Any]
    """Only the keys that the file set."""
    resume_from: str | None
    defaults: int
    """The version of the defaults that the run began with."""

    @field_validator("values", "file")
    @classmethod
    def _mask_secrets(cls, values: dict[str, Any]) -> dict[str, Any]:
        return dict(redact_values(values))

    @classmethod
    def read(cls, folder: StoredPath) -> "Settings":
        settings = SETTINGS.read_model(RunFolder(folder).settings, cls)
        settings.values = with_stretch(settings.values, lambda: getattr(RunRecord.find(folder), "facts", {}))
        return settings

    def write(self, folder: StoredPath) -> None:
        content = {"format": SETTINGS.version, **self.model_dump()}
        RunFolder(folder).settings.write(json.dumps(content, indent=1).encode())
