"""A run's best weights as an MLflow model, logged once for each new best and registered on request."""

import math
import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from raysr.storage.paths import StoredPath
from raysr.system.variables import temporary_variables
from raysr.tracking.connection import Connection, time_to_store
from raysr.tracking.mlflow_run import Points
from raysr.tracking.model_folder import ABOUT_PATH, WEIGHTS_PATH, write_model
from raysr.tracking.naming import MAX_KEY, TRIAL_TAG, as_text
from raysr.tracking.s3_copies import S3Copies

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import LoggedModel

_VERSION_TAG = "raysr.weights"


class ShippedModel(NamedTuple):
    weights: StoredPath
    version: str
    """It differs for other weights."""
    run: str
    trial: str
    step: int
    scores: Points

    @property
    def name(self) -> str:
        ending = f"-{self.trial}-step{self.step}"
        return re.sub(r"""[/:.%"']""", "_", as_text(self.run, MAX_KEY - len(ending))) + ending


def log_model(connection: Connection, run_id: str, shipped: ShippedModel, register_as: str | None) -> str:
    """The model's URI. What an earlier try completed is kept."""
    from mlflow.entities import LoggedModelOutput, Metric

    client = connection.client
    experiment_id = client.get_run(run_id).info.experiment_id
    earlier = client.search_logged_models([experiment_id], f"tags.`{_VERSION_TAG}` = '{shipped.version}'")
    model = next((each for each in earlier if each.source_run_id == run_id), None)
    tags = {_VERSION_TAG: shipped.version, TRIAL_TAG: shipped.trial, "raysr.shipped_step": str(shipped.step)}
    model = model or client.create_logged_model(experiment_id, shipped.name, run_id, tags)
    if model.status.value != "READY":
        _upload(connection, model, shipped.weights)
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, shipped.step)])
        client.finalize_logged_model(model.model_id, "READY")
    linked = {(metric.key, metric.value) for metric in model.metrics or ()}
    if scores := [
        Metric(key, value, timestamp, step, model_id=model.model_id)
        for (key, step), (value, timestamp) in shipped.scores.items()
        if (key, value) not in linked and math.isfinite(value)
    ]:
        client.log_batch(run_id, scores, synchronous=True)
    if register_as is not None:
        # MLflow's client of Databricks' registry looks the model up in the default store, not in ours.
        store = {"MLFLOW_TRACKING_URI": connection.uri} if connection.uri.startswith("databricks") else {}
        with temporary_variables(store):
            _register(client, register_as, model)
    return f"models:/{model.model_id}"


def _upload(connection: Connection, model: "LoggedModel", weights: StoredPath) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_model(weights, Path(scratch))
        connection.client.log_model_artifacts(model.model_id, scratch)
    if not S3Copies(connection.uri, model.artifact_location, ABOUT_PATH).copy(weights, WEIGHTS_PATH):
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(scratch, WEIGHTS_PATH)
            copy.parent.mkdir(parents=True)
            weights.copy_to(copy)
            with time_to_store(copy):
                connection.client.log_model_artifacts(model.model_id, scratch)


def _register(client: "MlflowClient", name: str, model: "LoggedModel") -> None:
    """Unity Catalog searches models by no filter at all, and versions only by their model's name."""
    from mlflow import MlflowException

    try:
        client.create_registered_model(name)
    except MlflowException as refusal:
        # Registries word "it exists" differently, and one may let a user add only versions.
        try:
            client.get_registered_model(name)
        except MlflowException:
            raise refusal from None
    # By its files, since MLflow would look a `models:/` address up in the default store, not in ours.
    files, token = model.artifact_location, None
    while True:
        versions = client.search_model_versions(f"name = '{name}'", page_token=token)
        if any(version.source == files for version in versions):
            return
        if not (token := versions.token):
            break
    client.create_model_version(name, files, model.source_run_id, model_id=model.model_id)
