"""`raysr eval` and `raysr compare` of saved generators."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.special import softmax
from scipy.stats import entropy
from torch import nn

import raysr
from raysr.data.images.codec import read_image
from raysr.metrics.extractors import Inception
from raysr.records.card import ModelCard
from raysr.weights.files import encode_weights, read_card, read_weights
from tests.harness import experiment_from
from tests.metrics.test_distributions import frechet_by_scipy
from tests.styles.generative.parts import HERE, TINY, Painter

RELEASED = Path(__file__).parents[2] / "released/project"
NOISY = f"{__name__}:Noisy"


class Noisy(Painter):
    def forward(self, noise, labels):
        return super().forward(noise + torch.randn_like(noise), labels)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("project"), np.random.default_rng(0)
    for name in (
        f"{part}/{kind}/{index}.png" for part in ("seen", "held") for kind in "ab" for index in range(15)
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.integers(256, size=(8, 11), dtype=np.uint8)).save(folder / name)
    held = f"data.val.held.images={folder / 'held'}"
    runs = {
        "plain": ("train.save_outputs=true",),
        "held": (
            held,
            "data.crop=random",
            "scoring.repeats=2",
            "scoring.stretch=true",
            f"generator={{type: '{NOISY}'}}",
        ),
        "other": ("scoring.extractor.size=3", "seed=1"),
        "large": ("data.size=16", "scoring=false"),
    }
    for name, overrides in runs.items():
        common = (f"name={name}", f"data.train={{images: '{folder / 'seen'}', flip: true}}", "train.steps=2")
        threads = f"resources.cpus_per_worker={torch.get_num_threads()}"
        result = raysr.run(experiment_from(folder, TINY, *common, threads, *overrides), local=True)
        assert result.status == "finished"
    return folder


@pytest.fixture
def scores(raysr_command):
    return lambda *arguments: json.loads(raysr_command("eval", *arguments, "--json").out)


def recorded(run, name):
    best = json.loads((run / "result.json").read_text())["trials"][0]["best"]
    return {key.removeprefix(f"{name}/"): value for key, value in best.items() if key.startswith(f"{name}/")}


@pytest.mark.parametrize(("run", "name", "folder"), [("plain", "real", "seen"), ("held", "held", "held")])
def test_the_scores_are_those_that_the_run_recorded(
    project, scores, tmp_path, monkeypatch, run, name, folder
):
    monkeypatch.setenv("RAYSR_CACHE", str(tmp_path / "cache"))
    run = project / "runs" / run
    expected = recorded(run, name)
    assert len(expected) == (8 if name == "held" else 4)
    for arguments in ([run], [run / "t001/best.safetensors", "--images", project / folder]):
        report = scores(*arguments, "--trust", NOISY)
        assert {key: report[key] for key in expected} == pytest.approx(expected, rel=1e-4)
        assert (report["protocol"]["generated"], report["protocol"]["real"]) == (60, 30)


def test_new_images_and_flags_give_scipy_s_distance_of_the_run_s_outputs(project, scores, raysr_command):
    arguments = (project / "runs/plain", "--images", project / "held", "--samples", 40)
    report = scores(*arguments, "--extractor", f"{HERE}:RowMeans")
    fake = sorted(project.glob("runs/plain/t001/validation/*/*.png"))[:40]
    real = sorted(project.glob("held/*/*.png"))
    rows = [
        np.stack([read_image(file, 1)[:, columns, 0].mean(1) / 255 for file in files])
        for files, columns in ((real, slice(1, 9)), (fake, slice(8)))
    ]
    assert report["frechet_rowmeans"] == pytest.approx(frechet_by_scipy(*rows), rel=1e-4)
    assert "generated: 40, real: 30" in raysr_command("eval", *arguments).out


def test_fewer_samples_are_not_taken_for_changed_images(project, raysr_command, caplog):
    printed = raysr_command("eval", project / "runs/held", "--samples", 20, "--trust", NOISY)
    assert "real: 20" in printed.out
    assert "other images" not in printed.err + caplog.text


def test_compare_scores_each_model_as_eval_does(project, scores, raysr_command, tmp_path):
    runs, flags = (
        [project / "runs/plain", project / "runs/other"],
        ("--images", project / "held", "--extractor", "pixels"),
    )
    raysr_command("compare", *runs, *flags, "-o", tmp_path / "table.csv", "-o", tmp_path / "page.html")
    found = [
        float(row["held/frechet_pixels"])
        for row in csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    ]
    assert found == [scores(run, *flags)["frechet_pixels"] for run in runs] and found[0] != found[1]


def test_released_weights_give_their_scores_with_the_stretch_that_they_had(scores, raysr_command):
    run = RELEASED / "runs/generative"
    arguments = (run, "--images", RELEASED / "photos/classes/train")
    alone = (shutil.copy(run / "t001/best.safetensors", "alone.safetensors"), *arguments[1:])
    assert "does not record the settings of its extractor" in raysr_command("eval", *alone, status=2).err
    expected = recorded(run, "real")
    for report in (scores(*arguments), scores(*alone, "--extractor", "pixels")):
        assert {key: report[key] for key in expected} == pytest.approx(expected, rel=5e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("plain other", "different `scoring.extractor`. Choose one with --extractor"),
        ("plain large", "makes images of 8x8x1, and"),
        ("plain --samples 5", "--samples"),
        ("plain --extractor pixles", "Did you mean 'pixels'"),
        ("plain --images nowhere", "--images"),
        ("plain --metric ms_ssim", "a generated image has none"),
    ],
)
def test_what_cannot_be_scored_is_explained(project, raysr_command, arguments, message):
    words = [
        project / "runs" / word if word in ("plain", "other", "large") else word for word in arguments.split()
    ]
    assert message in raysr_command("eval", *words, status=2).err


def test_an_extractor_that_only_the_weights_name_needs_trust(project, raysr_command, tmp_path):
    file = project / "runs/plain/t001/best.safetensors"
    description = read_card(file).model_dump()
    description["scoring"]["extractor"] = {"type": f"{HERE}:RowMeans"}
    (tmp_path / "own.safetensors").write_bytes(
        encode_weights(read_weights(str(file)), ModelCard(**description))
    )
    arguments = ("eval", tmp_path / "own.safetensors", "--images", project / "held")
    assert f"--trust {HERE}:RowMeans" in raysr_command(*arguments, status=2).err
    assert "FRECHET_ROWMEANS" in raysr_command(*arguments, "--trust", f"{HERE}:RowMeans").out


def test_inception_gives_the_three_scores_of_papers(project, scores, monkeypatch):
    class Rows(nn.Module):
        """In place of the network, whose weights are a download. Its logits are the means of the rows."""

        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(8, 8)
            nn.init.eye_(self.fc.weight)

        def forward(self, images):
            return (images.float().mean((1, 3)),)

    def stand_in(self, weights=None):
        nn.Module.__init__(self)
        self.network = Rows()

    monkeypatch.setattr(Inception, "__init__", stand_in)
    report = scores(project / "runs/plain", "--images", project / "held", "--extractor", "inception")
    files = sorted(project.glob("runs/plain/t001/validation/*/*.png"))
    fake = np.stack([read_image(file, 1)[..., 0].mean(1) for file in files])
    real = np.stack([read_image(file, 1)[:, 1:9, 0].mean(1) for file in project.glob("held/*/*.png")])
    splits = np.split(softmax(fake, axis=1), 10)
    expected = np.mean([np.exp(entropy(each, each.mean(0), axis=1).mean()) for each in splits])
    assert report["inception_score"] == pytest.approx(expected, rel=1e-4)
    assert report["fid"] == pytest.approx(frechet_by_scipy(real, fake), rel=1e-4)
    assert report["kid"] > 0
