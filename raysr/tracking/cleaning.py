"""MLflow's links to a run's checkpoints, or its copies of them, for `raysr clean`."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from raysr.config.variables import expanded
from raysr.errors import InputError, RunError
from raysr.records.folder import RunFolder
from raysr.records.result import RunRecord
from raysr.records.settings import Settings
from raysr.redaction import MASK, redact
from raysr.storage.paths import StoredPath
from raysr.tracking.connection import Connection, http_status, reason, set_mlflow_defaults
from raysr.tracking.mlflow_run import MlflowRun
from raysr.tracking.store import default_uri, local_folder, resolve_uri, sqlite_file

_FOLDER = "checkpoints"


class TrackedCheckpoints:
    """Those of some trials of one stage. Its methods raise `RunError` where MLflow cannot be reached."""

    def __init__(self, uri: str, run_ids: Collection[str]) -> None:
        set_mlflow_defaults()
        self._connection = Connection(uri)
        self._runs: list[MlflowRun] = []
        self.local_files: list[Path] = []
        self.remote_sizes: list[int] = []
        with self._explaining():
            self._connection.open()
            for run_id in run_ids:
                self._look_at(run_id)

    def _look_at(self, run_id: str) -> None:
        client = self._connection.client
        try:
            run = client.get_run(run_id)
        except Exception as error:
            if http_status(error) == 404:
                return
            raise
        if (folder := local_folder(run.info.artifact_uri)) is not None:
            self.local_files += (folder / _FOLDER).glob("*.pt")
        else:
            self.remote_sizes += [each.file_size or 0 for each in client.list_artifacts(run_id, _FOLDER)]
        self._runs.append(MlflowRun(self._connection, run))

    def delete(self) -> None:
        with self._explaining():
            for run in self._runs:
                run.delete_checkpoints(untagged=True)
        if self._connection.refused:
            raise RunError(f"MLflow at {redact(self._connection.uri)} refused to delete some checkpoints.")

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            uri = redact(self._connection.uri)
            raise RunError(
                f"MLflow at {uri} is not available ({reason(error.__cause__ or error)})."
            ) from error


def store_of(record: RunRecord, folder: StoredPath, output: StoredPath) -> str | None:
    """The store that holds this stage's own runs, if any. A copy of a run has none until it goes on."""
    settings = Settings.read(folder)
    if not (tracking := settings.values.get("tracking") or {}).get("enabled"):
        return None
    written = expanded({"uri": tracking.get("uri")}, for_user_code=False)["uri"]
    try:
        uri = resolve_uri(None if MASK in str(written) else written, output.uri)
    except InputError:
        raise RunError("The run does not say where its MLflow is. Set MLFLOW_TRACKING_URI.") from None
    if (file := sqlite_file(uri)) is not None and not file.is_file():
        return None
    began = StoredPath(record.output or output.uri) / record.name
    is_copy = MASK not in str(began) and str(began) != str(folder) and RunFolder(began).has_record
    has_own_store = uri == default_uri(output.uri) and not str(began).startswith(f"{output}/")
    return None if is_copy and not has_own_store and RunRecord.read(began).id == record.id else uri
