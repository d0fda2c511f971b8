"""Importing MLflow quietly, and opening or creating its store."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from raysr.process.importing import without_collecting
from raysr.tracking.store import artifact_location, sqlite_file, sqlite_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient

LOCK_SECONDS = 120
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    # MLflow's own retries would repeat a `create run` that did arrive, and hide an outage for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
}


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


def connect(uri: str) -> "MlflowClient":
    from mlflow import MlflowClient

    return MlflowClient(uri)


def _holds_data(file: Path) -> bool:
    return file.is_file() and file.stat().st_size > 0


def _create_sqlite_store(file: Path) -> None:
    """Built aside and renamed, since MLflow cannot open a store whose creation was cut short."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    partial = file.with_name(f".{file.name}.partial")
    partial.unlink(missing_ok=True)
    Path(f"{partial}-journal").unlink(missing_ok=True)
    store = SqlAlchemyStore(sqlite_uri(partial), artifact_location(sqlite_uri(file), None))
    store.engine.dispose()
    partial.replace(file)
