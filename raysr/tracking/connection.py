"""Reaching MLflow: importing it quietly, creating a missing store, and telling outages from refusals."""

import logging
import math
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from raysr.redaction import redact
from raysr.storage.paths import PARTIAL_SUFFIX, replacing
from raysr.system.importing import without_collecting
from raysr.tracking.local_store import follow_move
from raysr.tracking.mlflow_internals import create_tables, forget_artifact_locations
from raysr.tracking.naming import as_text
from raysr.tracking.store import artifact_location, sqlite_file, sqlite_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient

log = logging.getLogger(__name__)

LOCK_SECONDS = 120
SLOWEST_BYTES_PER_SECOND = 1_000_000
_TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    _TIMEOUT: "20",
    # Or a logged model would get the lock file of the current folder's project in place of its requirements.
    "MLFLOW_UV_AUTO_DETECT": "false",
    # MLflow's own retries would repeat a `create run` that did arrive, and hide an outage for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
}


class StartOver(Exception):
    """What is known about MLflow's state may be wrong now: look again, and send what is missing."""


class Connection:
    """One command's MLflow client, and how its calls have been going."""

    client: "MlflowClient"

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self.failures: Counter[str] = Counter()
        """Failures in a row for each kind of record, while MLflow answered other calls."""
        self.refused = False
        """Whether a record was given up since `open`."""
        self.last_progress = time.monotonic()
        self._prepared = False

    def open(self) -> None:
        if not self._prepared:
            with self.slow_work():
                prepare(self.uri)
            self._prepared = True
            self.last_progress = time.monotonic()
        from mlflow import MlflowClient

        self.client, self.refused = MlflowClient(self.uri), False
        follow_move(self.uri)
        forget_artifact_locations()

    @contextmanager
    def slow_work(self) -> Iterator[None]:
        """The command waits for this block however long it takes, so it must end by itself."""
        before, self.last_progress = self.last_progress, math.inf
        try:
            yield
        finally:
            self.last_progress = before

    def warn_refused(self, what: str, error: BaseException) -> None:
        self.refused = True
        status = http_status(error)
        text = f"Could not record {what} in MLflow at {redact(self.uri)} ({reason(error)})."
        topic: tuple[object, ...] = ("mlflow", what, status, type(error))
        if status in (401, 403):
            text += " Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
            topic = ("mlflow", status)
        log.warning(text, extra={"topic": topic})


@contextmanager
def time_to_store(file: Path) -> Iterator[None]:
    """A server answers an upload only once it has stored the file, so the time limit grows with its size."""
    usual = os.environ[_TIMEOUT]
    os.environ[_TIMEOUT] = str(int(usual) + file.stat().st_size // SLOWEST_BYTES_PER_SECOND)
    try:
        yield
    finally:
        os.environ[_TIMEOUT] = usual


def http_status(error: BaseException) -> int | None:
    """MLflow gives its errors a status for a database too, and 500 where nothing answered."""
    if hasattr(error, "get_http_status_code"):
        return int(error.get_http_status_code())
    return getattr(getattr(error, "response", None), "status_code", None)


def is_temporary(error: BaseException) -> bool:
    status = http_status(error)
    if status is not None:
        return status >= 500 or status in (408, 429)
    # SQLAlchemy's error for a database that is down, known by name so that it need not be imported.
    return isinstance(error, ConnectionError | TimeoutError) or type(error).__name__ == "OperationalError"


def reason(error: BaseException) -> str:
    return as_text(" ".join(str(error).split()) or type(error).__name__, 300).rstrip(".")


def set_mlflow_defaults() -> None:
    """MLflow takes these from the environment alone. What the user has set stays."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)


def prepare(uri: str) -> None:
    """The slow steps that need no network: import MLflow, and create a missing SQLite store."""
    with without_collecting():
        import mlflow

    # The variable is read at import, which the user's own code may have done earlier.
    logging.getLogger(mlflow.__name__).setLevel(os.environ.get("MLFLOW_LOGGING_LEVEL", "CRITICAL").upper())
    file = sqlite_file(uri)
    if file is not None and not _holds_data(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{file}.lock", timeout=LOCK_SECONDS):
            if not _holds_data(file):
                _create_sqlite_store(file)


def _holds_data(file: Path) -> bool:
    return file.is_file() and file.stat().st_size > 0


def _create_sqlite_store(file: Path) -> None:
    """Built aside and renamed, since MLflow cannot open a store whose creation was cut short."""
    with replacing(file, file.with_name(f".{file.name}{PARTIAL_SUFFIX}")) as partial:
        Path(f"{partial}-journal").unlink(missing_ok=True)
        create_tables(sqlite_uri(partial), artifact_location(sqlite_uri(file), None))
