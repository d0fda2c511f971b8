"""The logged model, as MLflow's own loader and scoring server use it."""

import base64
import io
import json
import shutil
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

import raysr
from raysr.tracking.requirements import own_wheel, requirements
from tests.harness import experiment_from
from tests.parts import TINY
from tests.styles.metric.parts import TINY as METRIC

pytestmark = pytest.mark.services

PHOTO = data.coffee()[100:124, 200:232]


def encoded(pixels, kind="PNG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()


def decoded(content):
    with Image.open(io.BytesIO(content)) as image:
        assert image.format == "PNG"
        return np.asarray(image)


def logged_run(folder, mlflow_store, values):
    from mlflow import MlflowClient, pyfunc

    client = MlflowClient(mlflow_store(folder / "runs"))
    result = raysr.run(experiment_from(folder, values | {"name": "x2.v1", "tracking": True}), local=True)
    (logged,) = client.search_logged_models([client.get_experiment_by_name("x2.v1").experiment_id])
    model = pyfunc.load_model(logged.artifact_location)
    return SimpleNamespace(
        client=client, result=result, logged=logged, model=model, run=folder / "runs/x2.v1"
    )


@pytest.fixture(scope="module")
def upscaler(tmp_path_factory, mlflow_store):
    values = TINY | {"data": TINY["data"] | {"test": {"photos": {"hr": "builtin:photos/val"}}}}
    return logged_run(tmp_path_factory.mktemp("upscaler"), mlflow_store, values)


@pytest.fixture(scope="module")
def embedder(tmp_path_factory, mlflow_store):
    return logged_run(tmp_path_factory.mktemp("embedder"), mlflow_store, METRIC)


def post(model, **body):
    """What `mlflow models serve` does with a request."""
    from mlflow.pyfunc.scoring_server import invocations

    answer = invocations(json.dumps(body), "application/json", model, model.metadata.get_input_schema())
    return json.loads(answer.response)["predictions"]


def test_it_is_named_after_its_run_trial_and_step_and_has_their_scores(upscaler):
    (trial,) = json.loads((upscaler.run / "result.json").read_text())["trials"]
    best = trial["best"]
    assert upscaler.logged.name == f"x2_v1-t001-step{best['step']}"
    scores = {each.key: (each.value, each.step) for each in upscaler.logged.metrics}
    assert scores["model/own/psnr"] == (best["own/psnr"], best["step"]) and "model/own/ssim" in scores
    assert scores["model/test/photos/psnr"] == (trial["test"]["photos/psnr"], best["step"])
    for bound, found in ((best["own/psnr"] - 1, 1), (best["own/psnr"] + 1, 0)):
        query = f"metrics.`model/own/psnr` > {bound}"
        assert len(upscaler.client.search_logged_models([upscaler.logged.experiment_id], query)) == found
    assert upscaler.model.metadata.model_size_bytes > (upscaler.run / "t001/best.safetensors").stat().st_size


def test_an_upscaler_answers_an_image_with_what_upscale_gives(upscaler):
    import pandas as pd

    transparent = np.dstack((PHOTO, PHOTO[..., 0]))
    black = np.zeros((5, 7, 3), np.uint8)  # its BMP ends in zeros, which NumPy's strings drop
    images = [encoded(PHOTO), encoded(transparent), encoded(black, "BMP"), encoded(PHOTO[..., 0], "TIFF")]
    expected = [raysr.upscale(upscaler.run, each) for each in (PHOTO, transparent, black, PHOTO[..., 0])]
    texts = [base64.b64encode(each).decode() for each in images]
    for answers in (
        upscaler.model.predict(np.array(images)),
        upscaler.model.predict(pd.DataFrame({"image": images})),
        map(base64.b64decode, post(upscaler.model, inputs=texts)),
        map(base64.b64decode, post(upscaler.model, dataframe_records=[{"image": each} for each in texts])),
        map(base64.b64decode, post(upscaler.model, instances=[f"data:image/*;base64,{t}" for t in texts])),
    ):
        for answer, pixels in zip(answers, expected, strict=True):
            np.testing.assert_array_equal(decoded(answer), pixels)


def test_a_tensor_is_answered_with_a_tensor(upscaler):
    batch = torch.rand(2, 3, 5, 6)
    expected = upscaler.result.best_model()(batch).numpy()
    np.testing.assert_allclose(upscaler.model.predict(batch.numpy()), expected, atol=1e-6)
    np.testing.assert_allclose(post(upscaler.model, inputs=batch.tolist()), expected, atol=1e-6)
    np.testing.assert_allclose(upscaler.model.predict(batch.numpy()[::-1]), expected[::-1], atol=1e-6)
    assert upscaler.model.predict(batch.numpy()[:0]).shape == expected[:0].shape


def test_an_embedder_gives_images_the_rows_that_embed_gives(embedder, tmp_path, raysr_command):
    images = {"a.jpg": encoded(PHOTO, "JPEG"), "b.png": encoded(data.camera()[:90, :40])}
    (tmp_path / "images").mkdir()
    for name, content in images.items():
        (tmp_path / "images" / name).write_bytes(content)
    raysr_command("embed", embedder.run, "images", "out.npz")
    texts = [base64.encodebytes(each).decode() for each in images.values()] * 40
    expected = np.tile(np.load(tmp_path / "out.npz")["embeddings"], (40, 1))
    np.testing.assert_allclose(post(embedder.model, inputs=texts), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (np.linspace(0, 255, 64, dtype="float32").reshape(1, 1, 8, 8), r"\[0, 1\], and runs from 0 to 255"),
        (np.linspace(-1, 1, 64, dtype="float32").reshape(1, 1, 8, 8), "runs from -1 to 1"),
        (np.full((1, 1, 8, 8), np.nan, "float32"), "runs from nan"),
        (np.ones((1, 1, 8, 8), "uint8"), "the input is uint8"),
        (np.ones((1, 8, 8, 1), "float32"), r"shape \(1, 8, 8, 1\).*float32 of shape \(-1, 1, 8, 8\)"),
        (np.array([]), r"shape \(0,\)"),
        (np.array(["photos/cat.png"]), "image 1 is not in Base64"),
        (np.array([encoded(PHOTO), b"no image"]), "image 2: is not a readable"),
    ],
)
def test_what_would_give_a_wrong_embedding_is_refused(embedder, given, said):
    from mlflow import MlflowException

    with pytest.raises(MlflowException, match=said):
        embedder.model.predict(given)


def test_the_server_passes_a_refusal_on(upscaler):
    from mlflow import MlflowException

    cut = base64.b64encode(encoded(PHOTO)[:200]).decode()
    for given, said in ((np.full((1, 3, 2, 2), 200).tolist(), "must lie in"), ([cut], "image 1: is trunc")):
        with pytest.raises(MlflowException) as refusal:
            post(upscaler.model, inputs=given)
        assert said in refusal.value.message and refusal.value.get_http_status_code() == 400


def test_a_package_from_no_index_is_never_required_by_its_name(tmp_path, monkeypatch, notes):
    """The files are those that pip writes for each kind of origin."""
    origins = {
        "indexed": None,
        "cloned": {"url": "https://example.com/a.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
        "guarded": {"url": "https://me:hunter2@example.com/b.whl", "archive_info": {}},
        "signed": {"url": "https://example.com/c.whl?auth=hunter2", "archive_info": {}},
        "timm": {"url": "https://example.com/timm.git", "vcs_info": {"vcs": "git", "commit_id": "def"}},
        "inhouse": {"url": "file:///home/me/inhouse", "dir_info": {}},
    }
    for name, origin in origins.items():
        (about := tmp_path / f"{name}-1.0.dist-info").mkdir()
        (about / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
        if origin:
            (about / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setattr("raysr.tracking.requirements._packages", lambda: {name: [name] for name in origins})
    added = set(requirements(origins)) - set(requirements(()))
    assert added == {"indexed==1.0", "cloned @ git+https://example.com/a.git@abc"}
    assert "timm @ git+https://example.com/timm.git@def" in requirements(())  # whose version no index has
    assert len(notes) == 3 and "hunter2" not in "".join(notes) and "needs inhouse" in notes[1]


def test_the_wheel_has_all_of_raysr_and_nothing_that_lies_beside_it(tmp_path, monkeypatch):
    package = Path(raysr.__file__).parent
    shutil.copytree(package, tmp_path / "raysr", ignore=shutil.ignore_patterns("__pycache__", "examples"))
    own = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*") if path.is_file()}
    for stray in ("keys.yml", "nohup.out", "tracking/store.py.orig", "errors.pyc", ".env"):
        (tmp_path / "raysr" / stray).write_text("hunter2")
    monkeypatch.setattr(raysr, "__file__", str(tmp_path / "raysr/__init__.py"))
    with zipfile.ZipFile(io.BytesIO(own_wheel.__wrapped__()[1])) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == own
