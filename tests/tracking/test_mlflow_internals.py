"""What raysr relies on beyond MLflow's public API. Run this before allowing another version of MLflow.

`server_app` needs a process of its own, and is tried by the UI's test in `test_processes.py`.
"""

import ast
from pathlib import Path

import pytest
from mlflow import MlflowClient
from PIL import Image

from raysr.tracking import mlflow_internals
from raysr.tracking.store import default_uri

pytestmark = pytest.mark.services

PUBLIC = {"mlflow", "mlflow.entities", "mlflow.models", "mlflow.types"}


@pytest.fixture
def client(output):
    return MlflowClient(default_uri(str(output)))


def test_no_other_file_imports_a_private_module():
    importers = set()
    for file in Path(mlflow_internals.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            modules = [node.module] if isinstance(node, ast.ImportFrom) else []
            modules += [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if any(module.startswith("mlflow") and module not in PUBLIC for module in modules):
                importers.add(file.name)
    assert importers == {"mlflow_internals.py"}


def test_a_pictures_last_file_names_its_key_and_step(client):
    run_id = client.create_run("0").info.run_id
    client.log_image(run_id, Image.new("RGB", (8, 8)), key="set 5/bird", step=7)
    found = [mlflow_internals.picture_of(file.path) for file in client.list_artifacts(run_id, "images")]
    assert found == [("set 5/bird", 7), None]


def test_one_folder_of_artifacts_can_be_deleted(client, tmp_path):
    """A plain path is left to MLflow, as a server's or a bucket's address is."""
    run = client.create_run(client.create_experiment("plain", str(tmp_path / "plain"))).info
    for name in ("checkpoints/a.txt", "weights/a.txt"):
        client.log_text(run.run_id, "text", name)
    mlflow_internals.delete_artifacts(client.tracking_uri, run.artifact_uri, "checkpoints")
    assert [file.path for file in client.list_artifacts(run.run_id)] == ["weights"]


def test_a_created_store_is_one_file_that_holds_the_registry_too(client, output):
    """The `mlflow_store` fixture made it with `create_tables`, and copied that file alone."""
    client.create_registered_model("upscaler")
    assert [experiment.name for experiment in client.search_experiments()] == ["Default"]
    assert [file.name for file in output.iterdir()] == ["mlflow.db"]
