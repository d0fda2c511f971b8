"""`--weights`, `train.ship`, and the discriminators' weights files."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from skimage import data

import raysr
from raysr.errors import InputError
from raysr.models.load import load_model
from raysr.networks.catalog import DiscriminatorConfig
from raysr.training.checkpoint.files import read_checkpoint
from raysr.training.state import encode_checkpoint
from raysr.weights.files import read_card, read_weights
from tests.harness import assert_same_weights, experiment_from, train, write_experiment
from tests.parts import ADVERSARIAL, TINY
from tests.styles.burst.parts import TINY as BURST
from tests.styles.generative.parts import TINY as GENERATIVE
from tests.styles.graph.parts import GRAPH
from tests.styles.metric.parts import TINY as METRIC

RELEASED = Path(__file__).parents[1] / "released/project/runs"
# Its loss pushes the output away from the target, so PSNR falls as a GAN's does.
GAN = (
    *ADVERSARIAL,
    "losses.pixel={type: tests.weights.test_which_weights:Away}",
    "generator.init=skip",
    "train={steps: 8, batch_size: 4, validate_every: 2, keep_every: 5, judge_from: 0, ship: best}",
)


class Away(torch.nn.Module):
    def forward(self, output, target):
        return (output - target - 1).abs().mean()


@pytest.fixture
def gan(raysr_command, tmp_path):
    """A finished run with the steps 2 (best), 5 (kept), 6 (a checkpoint) and 8 (last), and its output."""
    Path("hr").mkdir()
    Image.fromarray(data.astronaut()[100:132, 200:232]).save("hr/a.png")
    return raysr_command("train", write_experiment(tmp_path, TINY), "--local", *GAN)


def networks_at(trial, step):
    saved = read_checkpoint(trial / f"checkpoints/step-{step:09d}.pt")["components"]
    return saved["networks"] | saved["averages"]


def test_every_held_step_can_be_chosen_and_is_named(gan, raysr_command):
    assert "step 2. `--weights last` gives step 8.\nWeights: runs/tiny/t001/best.safetensors\n" in gan.out
    trial = raysr.load("experiment.yml").run_folder / "t001"
    kept = read_weights("runs/tiny/t001/weights/step-000000005.safetensors")
    cases = {
        (): ("best.safetensors, step 2 (best). `--weights last` gives step 8.", 2),
        ("--weights", "best"): ("best.safetensors, step 2 (best).", 2),
        ("--weights", "last"): ("last.safetensors, step 8 (last).", 8),
        ("--weights", 8): ("last.safetensors, step 8 (last).", 8),
        ("--weights", 5): ("weights/step-000000005.safetensors, step 5.", 5),
        ("--weights", 6): ("checkpoints/step-000000006.pt, step 6.", 6),
    }
    for options, (said, step) in cases.items():
        printed = raysr_command("export", "runs/tiny", "out.pth", "--overwrite", *options)
        assert f"Using runs/tiny/t001/{said}\n" in printed.err
        expected = kept if step == 5 else networks_at(trial, step)["generator"]
        assert_same_weights(read_weights("out.pth"), expected)

    scored = raysr_command("eval", "runs/tiny/t001", "bicubic", "--hr", "hr", "--weights", 5, "--json")
    assert (
        json.loads(scored.out)[0]["model"].endswith("step-000000005.safetensors") and "step 5" in scored.err
    )
    commands = (["export", "a.pth"], ["upscale", "hr", "out"], ["sample", "a.png"], ["embed", "hr", "a.npz"])
    for command, *rest in (*commands, ["eval", "--hr", "hr"], ["compare", "--set", "hr", "-o", "a.md"]):
        missing = raysr_command(command, "runs/tiny", *rest, "--weights", 7, status=2).err
        assert "has no step 7. It has the steps 2 (best), 5, 6, 8 (last)." in missing
        one_file = raysr_command(command, "out.pth", *rest, "--weights", "last", status=2).err
        assert "--weights chooses among a run folder's files" in one_file
    assert (
        "best, last, or a step"
        in raysr_command("export", "runs/tiny", "a.pth", "--weights", "-3", status=2).err
    )
    wrong = raysr_command("export", "runs/tiny/t001/discriminators/last.safetensors", "a.pth", status=2)
    assert "holds discriminators" in wrong.err

    Path("runs/tiny/t001/best.safetensors").write_bytes(b"")
    assert "step 8" in raysr_command("export", "runs/tiny", "a.pth", "--weights", "last").err
    Path("runs/tiny/t001/best.safetensors").unlink()
    assert "It has the steps 2, 5, 6, 8 (last)" in raysr_command("export", "runs/tiny", "a.pth", status=2).err


def test_ship_changes_which_weights_a_finished_run_gives(gan, raysr_command, tmp_path):
    again = raysr_command("train", "experiment.yml", "--local", *GAN, "train.ship=last")
    assert "gives the weights of step 8.\nWeights: runs/tiny/t001/last.safetensors\n" in again.out
    last = networks_at(raysr.load("experiment.yml").run_folder / "t001", 8)
    result = raysr.open_run("runs/tiny")
    assert result.best_weights.endswith("t001/last.safetensors")
    assert list(result.dataframe()["weights"]) == ["t001/last.safetensors"]
    assert_same_weights(result.best_model().state_dict(), last["generator"])
    shutil.rmtree("runs/tiny/t001/checkpoints")
    for folder in ("runs/tiny", "runs/tiny/t001/", f"file://{tmp_path}/runs/tiny/t001"):
        assert (
            "last.safetensors, step 8 (last).\n"
            in raysr_command("upscale", folder, "hr", "out", "--overwrite").err
        )
    assert load_model("runs/tiny", weights="best").card.step == 2

    starts = (
        "generator.weights=runs/tiny",
        "discriminator.weights=runs/tiny",
        "name=next",
        "train.ship=last",
    )
    checked = raysr_command("check", "experiment.yml", *GAN, *starts)
    said = checked.out + checked.err
    assert "t001/last.safetensors, step 8" in said and "discriminators/last.safetensors, step 8" in said
    with pytest.raises(InputError, match="cannot be swept"):
        raysr.load("experiment.yml", ["tune.space={train.ship: {choice: [best, last]}}"]).check_sweep()


@pytest.mark.services
def test_mlflows_model_is_the_shipped_one(raysr_command, tmp_path, mlflow_store):
    mlflow_store(tmp_path / "runs")
    file = write_experiment(tmp_path, TINY | {"tracking": {}})
    for ship, steps in (("best", [2]), ("last", [2, 8])):
        raysr_command("train", file, "--local", *GAN, f"train.ship={ship}")
        logged = Path("runs").rglob("raysr-model/weights.safetensors")
        assert sorted(read_card(each).step for each in logged) == steps


@pytest.mark.parametrize(
    ("values", "discriminator"),
    [(GENERATIVE, "discriminator"), (GRAPH, "critic"), (BURST, None), (METRIC, None)],
    ids=["generative", "graph", "burst", "metric"],
)
def test_in_every_style_a_checkpoint_gives_the_model_of_its_step(tmp_path, values, discriminator):
    changes = ("train.steps=2", "train.ema=0.5", "train.checkpoint_every=1", "train.validate_every=2")
    trial = train(experiment_from(tmp_path, values, *changes, "train.keep_every=1")).folder
    kept = load_model(trial.uri, weights="1")
    assert kept.file.suffix == ".safetensors"
    kept.file.delete()
    rebuilt = load_model(trial.uri, weights="1")
    assert rebuilt.file.suffix == ".pt" and rebuilt.card == kept.card
    assert_same_weights(rebuilt.module.state_dict(), kept.module.state_dict())
    files = {"step-000000001": 1, "step-000000002": 2, "best": 2, "last": 2} if discriminator else {}
    assert {name.removesuffix(".safetensors") for name in (trial / "discriminators").names()} == set(files)
    for name, step in files.items():
        saved = read_weights(trial.local / f"discriminators/{name}.safetensors", discriminator)
        assert_same_weights(saved, networks_at(trial, step)[discriminator])


def test_a_folder_gives_the_discriminator_of_its_generators_step(gan):
    trial = raysr.load("experiment.yml").run_folder / "t001"
    folder = trial.local / "discriminators"

    def started_from(place):
        return DiscriminatorConfig(type="unet", num_feat=2, weights=place).create().state_dict()

    best, last = (networks_at(trial, step)["discriminator"] for step in (2, 8))
    assert_same_weights(started_from(folder / "last.safetensors"), last)
    assert_same_weights(started_from(trial.local.parent), best)
    shutil.copy(folder / "last.safetensors", folder / "best.safetensors")  # as a crash could leave it
    assert_same_weights(started_from(trial.local.parent), best)


def test_the_releases_runs_give_their_steps(tmp_path):
    shutil.copytree(RELEASED / "sr", tmp_path / "sr")
    expected = load_model(tmp_path / "sr", weights="4")
    for name in ("best.safetensors", "weights/step-000000004.safetensors"):
        (tmp_path / "sr/t001" / name).unlink()
    rebuilt = load_model(tmp_path / "sr", weights="4")
    assert (rebuilt.file.suffix, rebuilt.card.step) == (".pt", 4)
    assert_same_weights(rebuilt.module.state_dict(), expected.module.state_dict())


def test_a_graphs_checkpoint_without_its_wiring_is_refused(tmp_path):
    trial = train(
        experiment_from(
            tmp_path, GRAPH, "train.steps=2", "train.checkpoint_every=1", "train.validate_every=2"
        )
    ).folder
    file = trial / "checkpoints/step-000000001.pt"
    file.write(
        encode_checkpoint(
            {key: value for key, value in read_checkpoint(file).items() if key != "card"} | {"card": None}
        )
    )
    with pytest.raises(InputError, match="which injectors ran"):
        load_model(trial.uri, weights="1")
