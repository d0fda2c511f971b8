"""All that raysr uses of MLflow beyond its public API. It is why `pyproject.toml` allows one minor version.

`tests/tracking/test_mlflow_internals.py` tries each of these on the installed MLflow, but for `signed_url`,
which `tests/cluster/test_s3_artifacts.py` tries on a server.
"""

import os
import re
import shutil
import sys
import uuid
from typing import Any
from urllib.parse import urlencode

from raysr.tracking.store import local_folder

EXPERIMENT_LOCATIONS = "SELECT DISTINCT artifact_location FROM experiments"
RUN_LOCATIONS = "SELECT run_uuid, artifact_uri FROM runs"
LOCATION_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
"""Every table and column of a store that says where files are."""
HAS_PICTURES = {"mlflow.loggedImages": "True"}
"""The tag without which the UI looks for no pictures."""

# `log_image` writes a picture and then its thumbnail, whose name holds the key and the step.
_THUMBNAIL = re.compile(r"images/(.+)\+step\+(\d+)\+timestamp\+.*\+compressed\.webp")


def picture_of(artifact: str) -> tuple[str, int] | None:
    """The key and step of the picture that this artifact completes, if any."""
    match = _THUMBNAIL.fullmatch(artifact)
    return (match[1].replace("~", "/"), int(match[2])) if match else None


def picture_artifacts(key: str, step: int, timestamp: int) -> tuple[str, str]:
    """Names like those that `log_image` gives a picture and its thumbnail."""
    stem = f"images/{key.replace('/', '~')}+step+{step}+timestamp+{timestamp}+{uuid.uuid4()}"
    return f"{stem}.png", f"{stem}+compressed.webp"


def charts_page(experiment: str | None, run: str | None, group: tuple[str, str] | None) -> str:
    """The UI's route to a run's charts or, with a `group`, to those of all runs with that tag and value."""
    query = {"workflowType": "machine_learning"}  # the default layout is for language models
    if experiment is None:
        return f"experiments?{urlencode(query)}"
    if group is None:
        return f"experiments/{experiment}/runs/{run}/model-metrics?{urlencode(query)}"
    query |= {"compareRunsMode": "CHART", "searchFilter": f"tags.{group[0]}='{group[1]}'"}
    # In the order of their dates, the trials would be folded into their parent and have no curves.
    query |= {"orderByKey": "tags.`mlflow.runName`", "orderByAsc": "true"}
    return f"experiments/{experiment}/runs?{urlencode(query)}"


def forget_artifact_locations() -> None:
    """MLflow remembers for the whole process where a run's files are, and a moved store has the same runs."""
    from mlflow.tracking._tracking_service import utils

    utils._artifact_repos_cache.clear()


def create_tables(uri: str, artifact_location: str | None) -> None:
    """Unlike `MlflowClient`, this closes the database again."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(uri, artifact_location).engine.dispose()


def delete_artifacts(tracking_uri: str, artifact_uri: str, path: str) -> None:
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    if (folder := local_folder(artifact_uri)) is None:
        get_artifact_repository(artifact_uri, tracking_uri).delete_artifacts(path)
    elif (folder / path).exists():  # MLflow would decode a `%` in a local path twice, and miss it
        shutil.rmtree(folder / path)


def signed_url(tracking_uri: str, artifact_uri: str, path: str) -> str | None:
    """A link to an artifact in the storage behind a server. None if there is no such server or storage."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
    from requests import HTTPError

    if not artifact_uri.startswith("mlflow-artifacts:"):
        return None
    repository: Any = get_artifact_repository(artifact_uri, tracking_uri)
    try:
        return str(repository._get_presigned_download_url(path).url)
    except HTTPError:
        return None


def server_app(uri: str, artifact_location: str | None) -> Any:
    """The ASGI application that `mlflow server` runs in a worker process. Import uvicorn first.

    MLflow installs its host and origin checks only if it sees that a server has been imported.
    """
    # MLflow tries this import anew for each query, and other requests fail while it is half done.
    sys.modules["mlflow.server.auth"] = None  # type: ignore[assignment]
    from mlflow.server import constants

    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = uri
    os.environ[constants.REGISTRY_STORE_URI_ENV_VAR] = uri
    if artifact_location is not None:
        os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = artifact_location
    from mlflow.server.fastapi_app import app

    return app
