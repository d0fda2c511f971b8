"""What a sweep leaves behind: the report, the winning file, the MLflow model, and MLflow's UI."""

import contextlib
import csv
import io
import json
import re
import shutil
from types import SimpleNamespace

import pytest
import torch
from mlflow import MlflowClient

import raysr
from raysr.cli.report import report
from raysr.launch.backends.local import LocalBackend
from raysr.launch.run import run as run_on
from raysr.records.listener import Listener
from raysr.records.result import RunRecord
from raysr.records.trial import TrialRecord
from raysr.views.live.display import make_display
from raysr.views.report.exports import trials_csv
from raysr.views.summary import print_summary
from raysr.weights.files import read_weights
from tests.cluster.servers import free_port
from tests.commands.processes import Command, result_of, run
from tests.harness import assert_same_weights, experiment_from, train
from tests.parts import TINY
from tests.sweeps.parts import LR

HOSTILE = "=1+1<img src=x onerror=alert(1)>$\\bad$"
OWN_CODE = """
from torch import nn

def net(upscale: int, note: str = ""):
    return nn.Sequential(nn.Conv2d(3, 3 * upscale**2, 3, padding=1), nn.PixelShuffle(upscale))

def brightness(output, target):
    return output.mean((1, 2, 3))
"""
SWEEP = TINY | {
    "output": "runs",
    "tracking": {"register_as": "upscaler"},
    "generator": {"type": "sweep_code:net"},
    "metrics": {"feature_distance": {"type": "sweep_code:brightness", "better": "lower"}},
    "train": TINY["train"] | {"steps": 16},
    "resources": {"cpus_per_worker": 1},
    "tune": {
        "metric": ["psnr", "ssim"],
        "scheduler": "halving",
        "keep_checkpoints": 1,
        "space": {LR: {"grid": [0.02, 0.005, 1e-6]}, "generator.note": {"grid": ["plain", HOSTILE]}},
    },
}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory, mlflow_store):
    folder, midway = tmp_path_factory.mktemp("outputs"), []
    client = MlflowClient(mlflow_store(folder / "runs"))
    (folder / "sweep_code.py").write_text(OWN_CODE)

    class Midway(Listener):
        def trial_began(self, trial, values):
            if trial.id == "t002" and not midway:
                report("runs/tiny")
                midway.append((folder / "runs/tiny/report.html").read_text())

    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as output:
        listeners = [Midway(), make_display()]
        print_summary(run_on(experiment_from(folder, SWEEP), LocalBackend(), listeners=listeners), None)
    return SimpleNamespace(
        folder=folder, printed=output.getvalue(), midway=midway[0], client=client, **result_of(folder)
    )


@pytest.mark.services
def test_the_winning_file_trains_the_winner_again(sweep, monkeypatch):
    monkeypatch.chdir(sweep.folder)
    winner = raysr.load("runs/tiny/best.yml")
    assert (winner.name, winner.config.tune) == ("tiny-best", None)
    assert winner.config.train.metric == "psnr"
    again = read_weights(f"{train(winner).folder}/last.safetensors")
    assert_same_weights(again, read_weights(f"runs/tiny/{sweep.best_trial}/last.safetensors"))


@pytest.mark.services
def test_the_table_has_every_trial_best_first(sweep):
    rows = list(csv.DictReader((sweep.folder / "runs/tiny/trials.csv").read_text().splitlines()))
    scores = {trial["id"]: trial["best"]["psnr"] for trial in sweep.trials}
    assert {row["trial"]: float(row["psnr"]) for row in rows} == scores and rows[0][
        "trial"
    ] == sweep.best_trial
    assert {row["generator.note"] for row in rows} == {"plain", f"'{HOSTILE}"}
    assert "own/feature_distance" in sweep.baseline and "Pareto front: t001/" in sweep.printed


def test_numbers_stay_numbers_and_formulas_become_text_in_the_table():
    trial = TrialRecord(id="t001", params={"@key": "-2+3", "shift": -2.5}, error="\t=cmd")
    text = trials_csv(
        RunRecord(name="n", kind="sweep", style="sr", metric="psnr", mode="max", trials=[trial])
    )
    (row,) = csv.DictReader(text.decode().splitlines())
    assert (row["'@key"], row["shift"], row["error"]) == ("'-2+3", "-2.5", "'\t=cmd")


@pytest.mark.services
def test_the_report_stands_alone_and_shows_names_as_text(sweep, page, tmp_path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(shutil.copy(sweep.folder / "runs/tiny/report.html", tmp_path / "alone.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert {
        "Ranking", "Pareto front", "Learning curves", "Score against each parameter", "Parameter importance",
        "The best trials on own",
    } <= set(page.locator("h2").all_inner_texts())  # fmt: skip
    assert page.get_by_role("cell", name=HOSTILE).count() == 3 and page.locator("img[onerror]").count() == 0
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator("figcaption", has_text="step").count() == 3
    saved = sum(16 - trial["steps"] for trial in sweep.trials)
    assert saved and f"steps saved by early stops: {saved} of 96" in page.inner_text("body")
    assert "tiny: running" in sweep.midway and "t001" in sweep.midway


@pytest.mark.services
def test_an_earlier_run_opens_without_ray(sweep):
    script = (
        "import raysr, sys; print(raysr.open_run('runs/tiny')); print({'ray', 'mlflow'} & set(sys.modules))"
    )
    first, *_, last = run(sweep.folder, launcher=("-c", script)).splitlines()
    assert (first, last) == ("tiny: finished", "set()")
    result = raysr.open_run(sweep.folder / "runs/tiny")
    assert result.dataframe()["trial"][0] == sweep.best_trial
    keys = [label.get_text() for label in result.plot("importance").axes[0].get_yticklabels()]
    assert keys == [LR, "generator.note"]  # the note has no effect
    legend = {text.get_text() for text in result.plot().legends[0].get_texts()}
    assert {"bicubic", "stopped early", sweep.best_trial} <= legend


LOAD_MODEL = """
import json, mlflow, numpy
model = mlflow.pyfunc.load_model("models:/upscaler/1")
print(model.metadata.metadata["inputs"])
print(json.dumps(model.predict(numpy.full((1, 3, 2, 5), 0.5, "float32")).tolist()))
"""


@pytest.mark.services
def test_the_registered_model_loads_in_a_new_process_elsewhere(sweep, tmp_path, raysr_command, monkeypatch):
    monkeypatch.chdir(sweep.folder)
    raysr_command("tune", "experiment.yml")  # which must not register it again
    assert len(sweep.client.search_model_versions("name = 'upscaler'")) == 1
    assert "note:" not in sweep.printed and not (sweep.folder / "mlflow.db").exists()
    store = {"MLFLOW_TRACKING_URI": sweep.client.tracking_uri}
    *_, schema, predicted = run(tmp_path, launcher=("-c", LOAD_MODEL), env=store).splitlines()
    weights = read_weights(sweep.folder / f"runs/tiny/{sweep.best_trial}/best.safetensors")
    convolved = torch.conv2d(torch.full((1, 3, 2, 5), 0.5), weights["0.weight"], weights["0.bias"], padding=1)
    torch.testing.assert_close(torch.tensor(json.loads(predicted)), torch.pixel_shuffle(convolved, 2))
    assert "(-1, 3, -1, -1)" in schema


@pytest.mark.services
def test_losing_trials_lose_their_checkpoints_and_keep_their_weights(sweep):
    kept = {sweep.best_trial} | {each["trial"] for each in sweep.pareto}
    assert len(kept) < len(sweep.trials)
    for trial in sweep.trials:
        folder = sweep.folder / "runs/tiny" / trial["id"]
        in_mlflow = sweep.client.list_artifacts(trial["mlflow_run_id"], "checkpoints")
        assert bool(list(folder.glob("checkpoints/*"))) == bool(in_mlflow) == (trial["id"] in kept)
        assert (folder / "best.safetensors").is_file() and sweep.client.list_artifacts(
            trial["mlflow_run_id"], "weights"
        )
    files = {file.path for file in sweep.client.list_artifacts(sweep.mlflow_run_id)}
    assert {"report.html", "trials.csv", "best.yml"} <= files
    tags = sweep.client.get_run(sweep.trials[0]["mlflow_run_id"]).data.tags
    assert len(tags["facts.training_data"]) == 16 and tags["facts.protocol.channel"] == "y"


@pytest.mark.services
def test_the_mlflow_ui_lands_on_the_trials_and_shows_the_chart_pictures_and_the_checkpoint(sweep, page):
    port = free_port()
    with Command(sweep.folder, "ui", "--port", port) as ui:
        page.goto(ui.wait_for(lambda: re.search(r"http://\S+", ui.output))[0])
        page.locator(".js-plotly-plot").first.wait_for()  # the sweep's charts, with no click
        page.get_by_role("link", name="t001 lr=0.02 note=plain").click()

        page.get_by_text("train: builtin:photos/train").first.wait_for()
        page.get_by_role("tab", name="System metrics").click()
        page.get_by_text("system/cpu_utilization_percentage").first.wait_for()

        page.get_by_role("tab", name="Model metrics").click()
        page.get_by_role("searchbox").fill("val/own/psnr")
        chart = page.get_by_test_id("experiment-view-compare-runs-card").filter(has_text="val/own/psnr")
        chart.locator(".js-line").first.wait_for(state="attached")

        page.get_by_role("searchbox").fill("")
        page.get_by_test_id("experiment-view-compare-runs-section-header").filter(
            has_text="Model metrics"
        ).wait_for()
        page.get_by_role("button", name="Add section").scroll_into_view_if_needed()
        page.get_by_role("spinbutton").fill("16")  # beside the step slider
        page.get_by_role("spinbutton").blur()
        picture = page.locator("img[src^='blob:']").first.element_handle()
        page.wait_for_function("image => image.naturalWidth > 0", arg=picture)
        assert page.get_by_role("slider").get_attribute("aria-valuenow") == "16"

        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("checkpoints", exact=True).first.click()
        page.get_by_text("best.pt", exact=True).wait_for()
        assert "Traceback" not in ui.output
