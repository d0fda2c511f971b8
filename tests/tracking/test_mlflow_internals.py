"""What raysr relies on beyond MLflow's public API. Run this before allowing another version of MLflow.

`server_app` needs a process of its own, and is tried by the UI's test in `test_processes.py`. The queries for
locations and `forget_artifact_locations` are tried by the moves in `test_moving.py`.
"""

import ast
import re
import sqlite3
from contextlib import closing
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


def test_a_linked_picture_is_named_and_tagged_as_a_logged_one(client):
    run_id = client.create_run("0").info.run_id
    client.log_image(run_id, Image.new("RGB", (8, 8)), key="set 5/bird", step=7, timestamp=99)
    logged = [file.path for file in client.list_artifacts(run_id, "images")]
    names = [*logged, *sorted(mlflow_internals.picture_artifacts("set 5/bird", 7, 99))]
    alike = [re.sub("[0-9a-f-]{36}", "UUID", name) for name in names]
    assert alike[:2] == alike[2:]
    assert mlflow_internals.HAS_PICTURES.items() <= client.get_run(run_id).data.tags.items()


def test_the_listed_columns_are_all_that_hold_a_location(client, output):
    run_id = client.create_run("0").info.run_id
    model = client.create_logged_model("0", "model", run_id)
    client.create_registered_model("upscaler")
    client.create_model_version("upscaler", model.artifact_location, run_id, model_id=model.model_id)
    found = set()
    with closing(sqlite3.connect(output / "mlflow.db")) as database:
        database.row_factory = sqlite3.Row
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            for row in map(dict, database.execute(f"SELECT * FROM {table}")):
                found |= {(table, column) for column, value in row.items() if "file:///" in str(value)}
    assert found == set(mlflow_internals.LOCATION_COLUMNS)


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
