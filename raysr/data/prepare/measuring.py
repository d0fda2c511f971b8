"""Measures the images that no earlier run has, and stores the results as they come."""

import io
import time
import uuid
from collections.abc import Sequence
from contextlib import closing

from raysr.data.prepare.items import Entry, in_batches, overlapped
from raysr.data.prepare.measures import VERSION, Measures, measure_file
from raysr.data.prepare.sources import files_in
from raysr.data.prepare.workers import Workers
from raysr.errors import RunError
from raysr.storage.paths import StoredPath

_SAVE_SECONDS = 3
_CANNOT_OPEN = "cannot be opened"
_SUFFIX = f".{VERSION}.parquet"


def measure_entries(
    entries: Sequence[Entry], folder: StoredPath, workers: Workers
) -> tuple[list[Measures], int]:
    """The measures of each, and how many had to be read."""
    keys = [entry.key for entry in entries]
    known: dict[str, Measures] = {}
    for name in files_in(folder):
        if name.endswith(_SUFFIX):
            known |= _load(folder / name)
    # The cause, such as a disk that one node had not mounted, can pass while the file stays as it is.
    known = {key: each for key, each in known.items() if not each.problem.startswith(_CANNOT_OPEN)}
    new = [entry for entry, key in zip(entries, keys, strict=True) if key not in known]
    batches = list(in_batches(new, lambda entry: entry.size))
    unsaved: dict[str, Measures] = {}
    due = 0.0
    try:
        with closing(workers.each(_measure_batch, batches, "Measuring")) as results:
            for entry, measures in results:
                known[entry.key] = unsaved[entry.key] = measures
                if time.monotonic() >= due:
                    _save(folder, unsaved)
                    unsaved, due = {}, time.monotonic() + _SAVE_SECONDS
    finally:
        if unsaved:
            _save(folder, unsaved)
    if len(parts := files_in(folder)) > 1:
        _save(folder, {key: known[key] for key in keys})
        for name in parts:
            (folder / name).delete()
    return [known[key] for key in keys], len(new)


def _measure_batch(entries: list[Entry]) -> list[Measures]:
    contents = overlapped(_read, entries, only_if=any(entry.file.local is None for entry in entries))
    return [
        measure_file(entry.name, content) if isinstance(content, bytes) else content
        for entry, content in zip(entries, contents, strict=True)
    ]


def _read(entry: Entry) -> bytes | Measures:
    try:
        return entry.read()
    except (FileNotFoundError, PermissionError) as error:
        return Measures(problem=f"{_CANNOT_OPEN} ({error.strerror})")
    except OSError as error:  # the storage, not the file, so it must not be remembered as unreadable
        raise RunError(f"cannot read {entry.source}: {error.strerror}. Run this again.") from error


def _save(folder: StoredPath, measured: dict[str, Measures]) -> None:
    import pyarrow
    from pyarrow import parquet

    columns = {
        name: [each[index] for each in measured.values()] for index, name in enumerate(Measures._fields)
    }
    content = io.BytesIO()
    parquet.write_table(pyarrow.table({"key": list(measured), **columns}), content)
    (folder / f"{uuid.uuid4().hex}{_SUFFIX}").write(content.getvalue())


def _load(file: StoredPath) -> dict[str, Measures]:
    from pyarrow import parquet

    keys, *columns = parquet.ParquetFile(io.BytesIO(file.read())).read().to_pydict().values()
    return dict(zip(keys, map(Measures, *columns), strict=True))
