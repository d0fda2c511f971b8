"""Showing a run as queued before its command has opened the record."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from raysr.records.folder import RunFolder
from raysr.records.lock import is_held_here
from raysr.records.result import RunRecord
from raysr.records.strict_json import stored_json
from raysr.storage.paths import StoredPath


@contextmanager
def shown_as_queued(folder: StoredPath) -> Iterator[None]:
    """A run that is to continue waits for a worker to check its input. Bad input must change nothing, so the
    record gets its very bytes back. A finished run stays so, since later stages and readers rely on that.
    """
    run = RunFolder(folder)
    before = run.result.read() if is_held_here(folder) and run.has_record else None
    if before is None or (record := json.loads(before)).get("status") == "finished":
        yield
        return
    if "recent" in record:  # a large sweep was killed, and the status in its `recent.json` would win
        record = RunRecord.read(folder).model_dump()
    run.result.write(stored_json(record | {"status": "queued"}).encode())
    try:
        yield
    finally:
        if is_held_here(folder):
            run.result.write(before)
