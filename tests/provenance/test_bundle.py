"""`raysr export RUN OUT.zip`."""

import re
import shlex
import shutil
import zipfile

import pytest
import torch
from huggingface_hub import ModelCard

import raysr
from tests.provenance.conftest import BUILT_IN, RELEASED, same_weights
from tests.released import scenarios

TRAIN = ("train", "files/e.yml", "--local")
SWEEP = "{seeds: 2, space: {optimizers.generator.lr: {grid: [0.0001, 0.01]}}}"
WSD = "optimizers.generator.schedule={type: wsd, cooldown: 3}"
LONGER_FORK = ("train", "--resume-from", "runs/a", "name=mine", "train.steps=10", "--local")


def unpacked(run_in, project, folder, run="runs/mine", *flags):
    run_in(project, "export", run, "b.zip", *flags)
    with zipfile.ZipFile(project / "b.zip") as archive:
        archive.extractall(folder)
    return (folder / "README.md").read_text()


def trains_again(run_in, folder, card, *overrides):
    """Whether a reader who follows the card gets the bundle's weights."""
    command = shlex.split(re.search(r"```bash\nraysr (.*)", card)[1])
    run_in(folder, *command, *overrides, "tracking=false", "--local", user="reader")
    trial = folder / re.search(r"then in `(.*)`", card)[1]
    return same_weights(folder / "model.safetensors", raysr.open_run(trial.parent).best_weights)


@pytest.mark.parametrize(
    "commands",
    [
        pytest.param([TRAIN], id="single"),
        pytest.param([("tune", *TRAIN[1:], f"tune={SWEEP}")], id="sweep"),
        pytest.param([("tune", *TRAIN[1:], f"stages={{a: {{tune: {SWEEP}}}, b: {{}}}}")], id="stages"),
        pytest.param([(*TRAIN, "name=a", "seed=1"), (*TRAIN, "generator.weights=runs/a")], id="fine-tuned"),
        pytest.param(
            [
                (*TRAIN, "name=a"),
                ("train", "--resume-from", "runs/a", "name=mine", "train.steps=6", "--local"),
            ],
            id="fork",
        ),
        pytest.param([(*TRAIN, "name=a", "train.steps=6", WSD), LONGER_FORK], id="longer wsd fork"),
    ],
)
def test_a_bundle_trains_again_to_the_same_bits_with_its_data_elsewhere(run_in, project, elsewhere, commands):
    for command in commands:
        run_in(project, *command)
    (project / "helper.py").write_text("GAIN = 0.5\n")  # the bundle has the code that was trained with
    card = unpacked(run_in, project, elsewhere)
    assert same_weights(elsewhere / "model.safetensors", raysr.open_run(project / "runs/mine").best_weights)
    photos = (project / "photos").rename(project.with_name("disk"))
    shutil.rmtree(project)
    (photos / "train").rename(photos / "renamed")
    shutil.copytree(photos / "hr", elsewhere / "data/hr")
    assert trains_again(run_in, elsewhere, card, f"data.train.hr={photos / 'renamed'}")


def test_a_fork_from_a_cool_down_that_began_anew_is_told_how_to_train_again(run_in, project, elsewhere):
    source = (*TRAIN, "name=a", "train.steps=6", WSD)
    run_in(project, *source, "train.checkpoint_every=1")
    (project / "runs/a/t001/checkpoints/step-000000006.pt").unlink()
    result = project / "runs/a/result.json"
    result.write_text(result.read_text().replace('"finished"', '"interrupted"'))
    run_in(project, *source, "optimizers.generator.lr=0.002", "--accept-changes")
    run_in(project, *LONGER_FORK)
    card = unpacked(run_in, project, elsewhere)
    shutil.copytree(project / "photos", elsewhere / "data")
    assert "add train.restart_schedule=true" in card
    assert trains_again(run_in, elsewhere, card, "train.restart_schedule=true")


def test_hugging_face_reads_the_card_and_its_code_loads_the_model(run_in, project, elsewhere):
    run_in(project, *TRAIN, "data.test={cats: {hr: photos/held}}")
    text = unpacked(run_in, project, elsewhere)
    print(text, (elsewhere / "experiment.yml").read_text())
    trial = raysr.open_run(project / "runs/mine").trials[0]
    data = ModelCard.load(elsewhere / "README.md").data
    assert (data.library_name, data.pipeline_tag, data.model_name) == ("raysr", "image-to-image", "mine")
    found = {
        (each.dataset_split, f"{each.dataset_name}/{each.metric_type}"): each for each in data.eval_results
    }
    assert found["test", "cats/psnr"].metric_value == trial.test["cats/psnr"]
    assert found["test", "cats/psnr"].metric_args["channel"] == "y"
    assert found["validation", "photos/ssim"].metric_value == trial.best["photos/ssim"]
    assert "chose the model" in found["validation", "photos/psnr"].metric_name
    assert "chose" not in found["test", "cats/psnr"].metric_name

    run_in(elsewhere, "--version", user="reader")
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names := {})
    assert names["model"](torch.zeros(1, 3, 4, 4)).shape == (1, 3, 8, 8)


def test_the_scores_are_only_those_of_the_weights_in_the_bundle(run_in, project, elsewhere):
    tested = "data.test={cats: {hr: photos/held}}"
    run_in(project, *TRAIN, BUILT_IN, tested, "train.keep_every=2", "train.ship=last")
    unpacked(run_in, project, elsewhere, "runs/mine", "--weights", "2")
    assert {each.dataset_split for each in ModelCard.load(elsewhere / "README.md").data.eval_results} == {
        "validation"
    }
    raysr.export("runs/mine", "python.zip", weights=2)
    assert (project / "python.zip").read_bytes() == (project / "b.zip").read_bytes()
    assert "--overwrite" in run_in(project, "export", "runs/mine", "b.zip", status=2).err
    refused = run_in(project, "export", "runs/mine/t001/last.safetensors", "c.zip", status=2)
    assert "is made from a run's" in refused.err


def test_starting_weights_that_have_changed_are_not_handed_on(run_in, project, elsewhere):
    run_in(project, *TRAIN, BUILT_IN, "name=a", "train.keep_every=2")
    shutil.copy(project / "runs/a/t001/last.safetensors", project / "w.safetensors")
    run_in(project, *TRAIN, "generator={weights: w.safetensors}")
    shutil.copy(project / "runs/a/t001/weights/step-000000002.safetensors", project / "w.safetensors")
    assert "has changed since" in unpacked(run_in, project, elsewhere)
    assert not (elsewhere / "start").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sr", "graph", "generative", "metric", "burst"])
def test_a_releases_run_of_each_style_gives_a_bundle(run_in, tmp_path, elsewhere, name):
    project = scenarios.copy_project(tmp_path / "project", RELEASED)
    card = unpacked(run_in, project, elsewhere, f"runs/{name}")
    print(card, (elsewhere / "experiment.yml").read_text())
    assert ModelCard(card).data.eval_results
    assert str(project) not in (elsewhere / "experiment.yml").read_text()
    assert "ema_warmup: false" in (elsewhere / "experiment.yml").read_text()
