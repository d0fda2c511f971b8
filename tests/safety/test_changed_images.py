"""A run goes on, and shows its score, only with the images that it began with."""

import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import raysr
from raysr.errors import InputError
from tests.harness import write_experiment
from tests.parts import TINY
from tests.styles.generative.parts import TINY as GENERATIVE

SWEEP = {"tune": {"space": {"optimizers.generator.lr": {"grid": [1e-3, 1e-4]}}, "scheduler": "none"}}
STAGES = {"stages": {"first": {}, "second": {}}}


def paint(file, seed, side=64):
    file.parent.mkdir(parents=True, exist_ok=True)
    coarse = np.random.default_rng(seed).integers(256, size=(8, 8, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize((side, side), Image.BICUBIC).save(file)


def project(folder, **keys):
    for seed, name in enumerate(["train/a.png", "train/b.png", "train/c.png", "val/x.png", "val/y.png"]):
        paint(folder / name, seed)
    data = {
        "train": {"hr": str(folder / "train"), "patch": 16},
        "val": {"held": {"hr": str(folder / "val")}},
    }
    return write_experiment(folder, TINY | {"data": data, "train": {"steps": 2, "batch_size": 2}} | keys)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def words(printed):
    return " ".join((printed.out + printed.err).split())


def score(folder):
    return json.loads((folder / "result.json").read_text())["trials"][0]["best"]["psnr"]


def scored_now(raysr_command, folder):
    return raysr_command("eval", folder, "--scale", 2, "--hr", "val").out


class Crash(raysr.Callback):
    def on_step(self, trial):
        raise ArithmeticError


@pytest.mark.parametrize("finished", [True, False], ids=["finished", "unfinished"])
def test_other_training_images_are_refused_by_name_until_they_are_accepted(tmp_path, raysr_command, finished):
    file = project(tmp_path)
    raysr.run(raysr.load(file), local=True, callbacks=[] if finished else [Crash()])
    paint(tmp_path / "train/new.png", 10)
    paint(tmp_path / "train/a.png", 11)
    (tmp_path / "train/b.png").unlink()
    before = files(tmp_path / "runs")
    change = "data.train: added train/new.png; removed train/b.png; altered train/a.png"
    for _ in range(2):
        said = words(raysr_command("train", file, "--local", status=2))
        assert change in said and "--accept-changes" in said and "Best" not in said
    assert files(tmp_path / "runs") == before
    assert change in words(raysr_command("train", file, "--local", "--accept-changes"))
    raysr_command("train", file, "--local")


def test_the_same_pixels_in_other_files_are_no_change(tmp_path, raysr_command):
    file = project(tmp_path)
    raysr_command("train", file, "--local")
    Image.open(tmp_path / "train/a.png").save(tmp_path / "train/a2.bmp")
    (tmp_path / "train/a.png").unlink()
    raysr_command("train", file, "--local")


def test_an_altered_lr_image_is_found(tmp_path, raysr_command):
    file = project(tmp_path)
    for name in "abc":
        (tmp_path / "small").mkdir(exist_ok=True)
        Image.open(tmp_path / f"train/{name}.png").resize((32, 32)).save(tmp_path / f"small/{name}.png")
    raysr_command("train", file, "--local", "data.train.lr=small")
    Image.open(tmp_path / "train/b.png").resize((32, 32), Image.NEAREST).save(tmp_path / "small/b.png")
    said = words(raysr_command("train", file, "--local", "data.train.lr=small", status=2))
    assert "data.train: altered small/b.png" in said


@pytest.mark.parametrize("keys", [{}, STAGES], ids=["single", "stages"])
def test_a_finished_run_is_scored_again_on_accepted_validation_images(tmp_path, raysr_command, keys):
    file, folder = project(tmp_path, **keys), tmp_path / "runs/tiny" / ("second" if keys else "")
    raysr_command("train", file, "--local")
    old = score(folder)
    paint(tmp_path / "val/y.png", 12, side=16)
    assert "data.val.held: altered val/y.png" in words(raysr_command("train", file, "--local", status=2))
    raysr_command("train", file, "--local", "--accept-changes")
    assert abs(score(folder) - old) > 0.1 and f"{score(folder):.4f}" in scored_now(raysr_command, folder)
    raysr_command("train", file, "--local")


def test_a_new_stage_can_be_accepted_with_more_images_and_leaves_the_first_as_it_is(tmp_path, raysr_command):
    raysr_command("train", project(tmp_path, stages={"first": {}}), "--local")
    weights = (tmp_path / "runs/tiny/first/t001/best.safetensors").read_bytes()
    file = project(tmp_path, **STAGES)
    paint(tmp_path / "train/new.png", 10)
    said = words(raysr_command("train", file, "--local", status=2))
    assert "stage 'first'" in said and "added train/new.png" in said
    assert not (tmp_path / "runs/tiny/second").exists()
    raysr_command("train", file, "--local", "--accept-changes")
    assert (tmp_path / "runs/tiny/first/t001/best.safetensors").read_bytes() == weights
    assert (tmp_path / "runs/tiny/second/t001/best.safetensors").is_file()


def test_a_run_that_stored_only_one_hash_is_compared_by_that(tmp_path, raysr_command):
    file = project(tmp_path)
    raysr_command("train", file, "--local")
    shutil.rmtree(tmp_path / "runs/tiny/fingerprints")
    paint(tmp_path / "train/new.png", 10)
    assert "data.train: images were added" in words(raysr_command("train", file, "--local", status=2))
    (tmp_path / "train/new.png").unlink()
    raysr_command("train", file, "--local")


def test_a_finished_run_outlives_its_images_but_says_so(tmp_path, raysr_command):
    file = project(tmp_path)
    raysr_command("train", file, "--local")
    (tmp_path / "train/a.png").write_bytes(b"cut short")
    assert "a.png" in words(raysr_command("train", file, "--local", status=2))
    shutil.rmtree(tmp_path / "train")
    assert "its images were not compared" in words(raysr_command("train", file, "--local"))


def test_anything_may_change_before_the_first_checkpoint(tmp_path, raysr_command):
    file = project(tmp_path)
    failing = "generator={type: 'tests.parts:Faulty', fault: raise, at: 3, num_feat: null, num_conv: null}"
    raysr_command("train", file, "--local", failing, "train={steps: 8, validate_every: 4}", status=1)
    assert (tmp_path / "runs/tiny/t001/started.json").is_file()
    paint(tmp_path / "train/new.png", 10)
    raysr_command("train", file, "--local")


class Listed:
    """As many samples as a file says."""

    def __init__(self, counter: str):
        with open(counter) as stream:  # noqa: PTH123
            self.count = int(stream.read())

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return {"lr": np.zeros((3, 8, 8), np.float32), "hr": np.zeros((3, 16, 16), np.float32)}


def test_a_dataset_of_ones_own_is_compared_by_its_length(tmp_path, raysr_command):
    file = project(tmp_path)
    values = raysr.load(file).document.values
    values["data"]["train"] = {"type": f"{__name__}:Listed", "counter": str(tmp_path / "count")}
    (tmp_path / "count").write_text("4")
    raysr.run(raysr.load(values), local=True)
    (tmp_path / "count").write_text("5")
    with pytest.raises(InputError, match=r"data.train: has 5 samples, and had 4"):
        raysr.run(raysr.load(values), local=True)


def test_a_generative_run_names_its_changed_images(tmp_path, raysr_command):
    project(tmp_path)
    values = {"data": {"train": {"images": "train"}, "size": 8}, "conditional": False}
    values |= {"scoring": {"enabled": False}, "train": {"steps": 1, "batch_size": 2}}
    file = write_experiment(tmp_path, GENERATIVE | values)
    raysr_command("train", file, "--local")
    paint(tmp_path / "train/b.png", 10)
    assert re.search(
        r"data.train: altered \S*b.png", words(raysr_command("train", file, "--local", status=2))
    )


def test_a_sweep_on_a_cluster_has_a_worker_compare_its_images(tmp_path, shared_ray):
    experiment = raysr.load(project(tmp_path, **SWEEP))
    assert raysr.run(experiment).status == "finished"
    paint(tmp_path / "train/a.png", 11)
    before = files(tmp_path / "runs")
    with pytest.raises(InputError, match=r"data.train: altered train/a.png"):
        raysr.run(experiment)
    with pytest.raises(InputError, match=r"data.train: altered train/a.png"):
        raysr.build_tuner(experiment).fit()
    assert files(tmp_path / "runs") == before
    assert raysr.run(experiment, accept_changes=True).status == "finished"
    paint(tmp_path / "val/x.png", 12)
    with pytest.raises(InputError, match="could not be compared"):
        raysr.run(experiment, accept_changes=True)


class AddImage(raysr.Callback):
    def __init__(self, file):
        self.file = file

    def on_end(self, trial, status):
        paint(self.file, 10)


def test_a_sweep_stops_when_its_images_change_between_two_trials(tmp_path, shared_ray):
    experiment = raysr.load(project(tmp_path, **SWEEP), ["tune.max_concurrent=1"])
    with pytest.raises(InputError, match=r"data.train: added train/new.png"):
        raysr.run(experiment, callbacks=[AddImage(tmp_path / "train/new.png")])
    assert not (tmp_path / "runs/tiny/t002/last.safetensors").exists()
    (tmp_path / "train/new.png").unlink()
    assert raysr.run(experiment).status == "finished"
