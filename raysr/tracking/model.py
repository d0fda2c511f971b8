"""A run's best weights as an MLflow model, logged once for each new best and registered on request."""

import json
import shutil
import tempfile
import warnings
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from raysr.config.user_code import definitions_in_main, own_files
from raysr.records.card import ModelCard
from raysr.records.formats import MLFLOW_MODEL
from raysr.storage.paths import StoredPath
from raysr.styles.catalog import saved_model
from raysr.tracking.connection import time_to_store
from raysr.tracking.definitions import dump_definitions
from raysr.training.interface.saved_model import TensorSignature
from raysr.weights.files import read_card

if TYPE_CHECKING:
    from mlflow import MlflowClient

ABOUT_FILE, WEIGHTS_FILE, DEFINITIONS_FILE = "about.json", "weights.safetensors", "definitions.pkl"
_NAME = "model"
_VERSION_TAG = "raysr.weights"


def log_model(
    client: "MlflowClient", run_id: str, weights: StoredPath, version: str, register_as: str | None
) -> str:
    """The model's URI. `version` differs for other weights. What an earlier try completed is kept."""
    from mlflow.entities import LoggedModelOutput

    experiment_id = client.get_run(run_id).info.experiment_id
    earlier = client.search_logged_models([experiment_id], f"tags.`{_VERSION_TAG}` = '{version}'")
    model = next((each for each in earlier if each.source_run_id == run_id), None)
    model = model or client.create_logged_model(experiment_id, _NAME, run_id, {_VERSION_TAG: version})
    if model.status.value != "READY":
        with tempfile.TemporaryDirectory() as scratch:
            folder = _save(weights, Path(scratch))
            with time_to_store(next(folder.rglob(WEIGHTS_FILE))):
                client.log_model_artifacts(model.model_id, str(folder))
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, 0)])
        client.finalize_logged_model(model.model_id, "READY")
    if register_as is not None:
        # By its files, since MLflow would look a `models:/` address up in the default store, not in ours.
        _register(client, register_as, model.artifact_location, run_id, model.model_id)
    return f"models:/{model.model_id}"


def _register(client: "MlflowClient", name: str, files: str, run_id: str, model_id: str) -> None:
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name)
    versions = client.search_model_versions(f"name = '{name}' and run_id = '{run_id}'")
    if not any(version.source == files for version in versions):
        client.create_model_version(name, files, run_id, model_id=model_id)


def _save(weights: StoredPath, scratch: Path) -> Path:
    from mlflow import pyfunc
    from mlflow.models import ModelSignature

    data, code = scratch / "raysr-model", scratch / "code"
    data.mkdir()
    weights.copy_to(data / WEIGHTS_FILE)
    (data / ABOUT_FILE).write_text(json.dumps({"format": MLFLOW_MODEL.version}))
    model = saved_model(read_card(data / WEIGHTS_FILE) or ModelCard(), weights)
    parts = model.portable_card().model_dump(exclude={"facts"})
    if definitions := definitions_in_main(parts):
        (data / DEFINITIONS_FILE).write_bytes(dump_definitions(definitions))
    for name, file in own_files(parts).items():
        (code / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, code / name)
    forms = model.signature()
    warnings.filterwarnings("ignore", ".*An input example was not provided")  # the signature is given
    pyfunc.save_model(
        str(scratch / _NAME),
        loader_module="raysr.serving",
        data_path=str(data),
        code_paths=[str(path) for path in code.glob("*")] or None,
        signature=ModelSignature(_schema(forms[0]), _schema([forms[1]])) if forms else None,
        # Not raysr itself, since pip would look for that name on PyPI.
        pip_requirements=[f"torch=={metadata.version('torch').partition('+')[0]}"],
    )
    return scratch / _NAME


def _schema(forms: list[TensorSignature]) -> Any:
    """A lone tensor has no name, so that a bare array is accepted."""
    from mlflow.types import Schema, TensorSpec

    return Schema([TensorSpec(np.dtype(f.dtype), f.shape, f.name if len(forms) > 1 else None) for f in forms])
