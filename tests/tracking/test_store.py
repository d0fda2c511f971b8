import subprocess
import sys
from contextlib import nullcontext

import pytest

from raysr.errors import InputError
from raysr.tracking.naming import picture_key, safe_key, trial_name
from raysr.tracking.store import resolve_uri, sqlite_file, tracking_uri
from tests.harness import experiment_from, write_experiment
from tests.parts import TINY


def test_the_file_comes_before_the_environment_and_that_before_sqlite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert resolve_uri(None, "runs") == f"sqlite:///{tmp_path}/runs/mlflow.db"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")
    assert resolve_uri(None, "s3://bucket/runs") == "http://127.0.0.1:1"
    assert resolve_uri("sqlite:///a.db?timeout=5", "runs") == f"sqlite:///{tmp_path}/a.db?timeout=5"


def test_resolving_twice_keeps_an_odd_path():
    uri = resolve_uri(None, "/a?b%20 c#")
    assert resolve_uri(uri, "runs") == uri
    assert str(sqlite_file(uri)) == "/a?b%20 c#/mlflow.db"


@pytest.mark.parametrize(
    ("configured", "output", "words"),
    [
        (None, "s3://me:hunter2@bucket/runs", "is remote"),
        ("sqlite:///a.db", "s3://bucket/runs", "is remote"),
        ("./mlruns", "runs", "file store"),
        ("file:///mlruns", "runs", "file store"),
        ("htp://me:hunter2@host", "runs", "Did you mean 'http'"),
        ("localhost:5000", "runs", "not a URI"),
        ("sqlite://a.db", "runs", "names no file"),
        ("sqlite:///:memory:", "runs", "names no file"),
    ],
)
def test_refusals(configured, output, words):
    with pytest.raises(InputError, match=words) as refusal:
        resolve_uri(configured, output)
    assert refusal.value.key == "tracking.uri"
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("uri", ["databricks", "databricks://profile"])
def test_databricks_needs_a_path_as_its_experiment(tmp_path, monkeypatch, raysr_command, uri):
    monkeypatch.setattr("raysr.launch.command.Tracker", None)  # whatever happens, nothing may reach for it
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    file = write_experiment(tmp_path, TINY | {"tracking": True})
    for arguments in (["check", file], ["train", file, "--local", "tracking={experiment: sr}"]):
        assert "tracking.experiment=/Users/" in raysr_command(*arguments, status=2).err
    assert not (tmp_path / "runs").exists()
    assert tracking_uri(experiment_from(tmp_path, TINY, "tracking={experiment: /Users/me/sr}").config) == uri


def test_mlflow_accepts_every_key_and_none_merge():
    from mlflow.utils.validation import _validate_length_limit, _validate_metric_name

    keys = ["a@1", "a(", "a)", "/a", "a/", "a//b", "../a", "..a", ".", "", "é\n", "x" * 300, "x" * 301]
    for key in keys:
        for safe in (safe_key(key), picture_key(key)):
            _validate_metric_name(safe)
            _validate_length_limit("key", 250, safe)
    assert len({safe_key(key) for key in keys}) == len({picture_key(key) for key in keys}) == len(keys)


def test_a_name_keeps_enough_of_each_key_to_tell_them_apart():
    params = {"optimizers.generator.lr": 0.0021234, "optimizers.discriminator.lr": 1e-4, "train.ema": None}
    assert trial_name("t003", params) == "t003 generator.lr=0.00212 discriminator.lr=0.0001 ema=null"


def test_importing_the_layer_imports_neither_mlflow_nor_ray():
    code = "import sys, raysr.tracking.tracker, raysr.tracking.ui; print({'mlflow', 'ray'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("uri", "registry", "refused"),
    [
        ("databricks", "", True),
        ("databricks", "databricks", False),
        ("http://host", "databricks-uc://profile", True),
        ("http://host", "uc:http://host", True),
        ("http://host", "", False),
    ],
)
def test_unity_catalog_needs_a_name_of_three_parts(tmp_path, monkeypatch, uri, registry, refused):
    def store_for(name):
        tracking = {"uri": uri, "experiment": "/Users/me/sr", "register_as": name}
        return tracking_uri(experiment_from(tmp_path, TINY | {"tracking": tracking}).config)

    monkeypatch.setenv("MLFLOW_REGISTRY_URI", registry)
    assert store_for("main.sr.upscaler") == uri
    with pytest.raises(InputError, match=r"main\.default\.upscaler") if refused else nullcontext():
        store_for("upscaler")
