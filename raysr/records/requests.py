"""What `raysr trials` asks of a sweep. A request is a file in the run folder, and needs no connection."""

import time
import uuid
from collections.abc import Collection
from typing import Any

from pydantic import BaseModel, Field

from raysr.errors import InputError
from raysr.records.folder import RunFolder
from raysr.records.formats import REQUEST
from raysr.records.strict_json import stored_json
from raysr.storage.paths import StoredPath


class Request(BaseModel):
    """Whoever holds the run folder carries it out, and saves its answer in the same write of the record."""

    format: int = REQUEST.version
    name: str = Field(default_factory=lambda: f"{time.time_ns()}-{uuid.uuid4().hex[:8]}")
    stop: list[str] = []
    """The trials to end."""
    add: list[dict[str, Any]] = []
    """The values of each new trial: one setting, under each of the sweep's seeds."""

    def write(self, folder: StoredPath) -> None:
        RunFolder(folder).request(self.name).write(stored_json(self.model_dump()).encode() + b"\n")

    def delete(self, folder: StoredPath) -> None:
        RunFolder(folder).request(self.name).delete()


def read_requests(folder: StoredPath, answered: Collection[str] = ()) -> dict[str, Request | None]:
    """Those in the folder by their names, the oldest first. The `answered` ones are not read."""
    run, found = RunFolder(folder), dict[str, Request | None]()
    for name in run.request_names():
        file = run.request(name)
        try:
            found[name] = None if name in answered else REQUEST.read_model(file, Request)
        except InputError as error:
            if file.is_file():  # else its command has just taken it back
                raise InputError(f"{file} cannot be read as a request. Delete it, and ask again.") from error
    return found
