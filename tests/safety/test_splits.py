"""`generative`, `metric` and `burst` keep what they score on apart from what they learn from."""

import json
import shutil

import pytest

import raysr
from tests.harness import write_experiment
from tests.safety.pictures import save_noise
from tests.styles.burst import parts as burst
from tests.styles.generative import parts as generative
from tests.styles.metric import parts as metric

COUNTS = {"train": 4, "val": 3, "test": 2}  # in each of two classes


@pytest.fixture
def divided(tmp_path):
    rows = ["path,label,split"]
    for split, count in COUNTS.items():
        for name in (f"{label}/{number}.png" for label in "ab" for number in range(count)):
            save_noise(tmp_path / f"set/{split}/{name}")
            rows.append(f"set/{split}/{name},{name[0]},{split}")
    (tmp_path / "set.csv").write_text("\n".join(rows))
    return tmp_path / "set"


def with_data(folder, tiny, **data):
    kept = {key: value for key, value in tiny["data"].items() if key not in ("train", "val")}
    return write_experiment(folder, tiny | {"name": "tiny", "data": kept | data})


def gan(folder, train, **data):
    return with_data(folder, generative.TINY, train=train, **data)


@pytest.mark.parametrize("conditional", ["true", "false"])
@pytest.mark.parametrize("images", ["set", "set.csv"])
def test_a_gan_learns_from_one_split_and_is_scored_on_another(
    raysr_command, tmp_path, divided, images, conditional
):
    printed = raysr_command("check", gan(tmp_path, {"images": images}), f"conditional={conditional}").out
    assert "data: 8 samples" in printed and "and 6 held-out images" in printed


def test_its_scores_are_those_of_the_splits_named_one_by_one(raysr_command, tmp_path, divided):
    def scores(name, file):
        raysr_command("train", file, "--local", "tracking=false", "output=runs", f"name={name}")
        return raysr.open_run(tmp_path / "runs" / name).trials[0].best["real/frechet_pixels"]

    def evaluated(*flags):
        return json.loads(raysr_command("eval", "runs/listed", "--json", *flags).out)["frechet_pixels"]

    apart = scores("apart", gan(tmp_path, {"images": "set/train"}, val={"real": {"images": "set/val"}}))
    assert scores("listed", gan(tmp_path, {"images": "set.csv"})) == apart
    assert evaluated() == evaluated("--images", "set") == pytest.approx(apart)
    assert evaluated("--images", "set/train") != pytest.approx(apart)


def test_other_splits_can_be_named(raysr_command, tmp_path, divided):
    printed = raysr_command("check", gan(tmp_path, {"images": "set.csv", "split": "all"})).out
    assert "data: 18 samples" in printed and "and 18 training images" in printed
    sets = {"test": {"images": "set", "split": "test"}, "seen": {"images": "set", "split": "train"}}
    printed = raysr_command("check", gan(tmp_path, {"images": "set"}, val=sets)).out
    assert "and 4 held-out images" in printed and "and 8 training images" in printed


def test_a_test_split_chooses_nothing_unless_it_is_named(raysr_command, tmp_path, divided):
    whole = {"images": "set"}

    def tested(name):
        file = gan(tmp_path, whole, test={"final": whole})
        raysr_command("train", file, "--local", "tracking=false", "output=runs", f"name={name}")
        (trial,) = raysr.open_run(f"runs/{name}").trials
        own, final = json.loads(raysr_command("eval", f"runs/{name}", "--json").out)
        named = json.loads(raysr_command("eval", f"runs/{name}", "--json", "--images", "set/test").out)
        assert trial.best["real/frechet_pixels"] == pytest.approx(own["frechet_pixels"])
        assert trial.test["final/frechet_pixels"] == final["frechet_pixels"] == named["frechet_pixels"]
        assert "exposure" not in named
        return own["exposure"]

    assert tested("three") == "chosen"
    shutil.rmtree(divided / "val")
    assert tested("two") == "trained"
    refusal = raysr_command("check", gan(tmp_path, whole, val={"v": whole}), status=2).err
    assert "data.val.v" in refusal and "add `split: test`" in refusal


def test_without_a_training_split_one_must_be_named(raysr_command, tmp_path, divided):
    (tmp_path / "set.csv").write_text((tmp_path / "set.csv").read_text().replace(",train", ",fold1"))
    assert "`split: fold1`" in raysr_command("check", gan(tmp_path, {"images": "set.csv"}), status=2).err


def test_one_folder_called_train_is_a_class(raysr_command, tmp_path, divided):
    (divided / "train/a").rename(divided / "train/train")
    assert "2 classes: b, train" in raysr_command("check", gan(tmp_path, {"images": "set/train"})).out


def test_an_image_in_two_splits_is_refused(raysr_command, tmp_path, divided):
    shutil.copy(divided / "train/a/0.png", divided / "val/a/copy.png")
    file = gan(tmp_path, {"images": "set"})
    assert "held-out split shares 1 image(s)" in raysr_command("check", file, status=2).err
    assert "and 7 held-out images" in raysr_command("check", file, "data.allow_overlap=true").out


STYLES = {
    "generative": (generative.TINY, "images", {}, {}),
    "metric": (metric.TINY, "images", {"per_class": False}, {}),
    "burst": (burst.TINY, "hr", {"patch": 32}, {"patch": 32}),
}


@pytest.fixture(params=STYLES)
def validating_on(request, tmp_path, divided):
    """Gives a file that trains on set/train, which has 8 images."""
    tiny, key, train, val = STYLES[request.param]
    return lambda folder: with_data(
        tmp_path, tiny, train={key: "set/train"} | train, val={"v": {key: folder} | val}
    )


def test_a_validation_folder_inside_training_is_left_out(raysr_command, divided, validating_on):
    (divided / "val").rename(divided / "train/held")
    file = validating_on("set/train/held")
    assert "data: 8 samples" in raysr_command("check", file).out
    assert "data: 14 samples" in raysr_command("check", file, "data.allow_overlap=true").out


def test_other_overlap_is_refused(raysr_command, divided, validating_on):
    assert "data.val.v: shares 8 image(s)" in raysr_command("check", validating_on("set/train"), status=2).err
    shutil.copy(divided / "train/b/1.png", divided / "val/a/copy.png")
    refusal = raysr_command("check", validating_on("set/val"), status=2).err
    assert "copy.png is the same as" in refusal and "b/1.png" in refusal
    raysr_command("check", validating_on("set/val"), "data.allow_overlap=true")


def test_a_recorded_burst_in_both_sets_is_refused(raysr_command, tmp_path):
    burst.write_synthetic_burst(tmp_path / "train", count=2)
    burst.write_synthetic_burst(tmp_path / "val", count=1)
    data = {"frames": 3, "train": {"bursts": "train", "patch": 32}, "val": {"v": {"bursts": "val"}}}
    file = write_experiment(tmp_path, burst.TINY | {"scale": 4, "data": data})
    assert "data.val.v: shares 1 image(s)" in raysr_command("check", file, status=2).err


def test_lr_images_are_no_photographs_for_bursts(raysr_command, tmp_path):
    for name in ("hr/a.png", "lr/a.png"):
        save_noise(tmp_path / "photos" / name)
    file = with_data(tmp_path, burst.TINY, train={"hr": "photos", "patch": 32})
    assert "look like LR images" in raysr_command("check", file, status=2).err
    assert "data: 2 samples" in raysr_command("check", file, "data.train.find_lr=false").out


def test_classes_that_may_lie_deeper_need_their_depth(raysr_command, tmp_path, divided):
    for split, alphabet in zip(COUNTS, ("greek", "latin", "runes"), strict=True):
        (divided / split).rename(divided / alphabet)
    file = with_data(tmp_path, metric.TINY, train={"images": "set"})
    assert "Add `depth: 2`" in raysr_command("check", file, status=2).err
    assert "18 images of 6 classes" in raysr_command("check", file, "data.train.depth=2").out
    assert "18 images of 3 classes" in raysr_command("check", file, "data.train.depth=1").out
    assert "at depth 3" in raysr_command("check", file, "data.train.depth=3", status=2).err


@pytest.mark.parametrize("line", [1, 2, 5])
@pytest.mark.parametrize("cell", ["x" * 200_000, '"' + "x\n" * 100_000 + '"'], ids=["plain", "quoted"])
def test_a_huge_cell_is_refused_with_its_line(raysr_command, tmp_path, divided, cell, line):
    rows = (tmp_path / "set.csv").read_text().splitlines()
    rows[line - 1] += f",{cell}" if line > 1 else f",{'x' * 200_000}"
    (tmp_path / "set.csv").write_text("\n".join(rows))
    refusal = raysr_command("check", gan(tmp_path, {"images": "set.csv"}), status=2).err
    assert f"set.csv:{line}: " in refusal and "131,072" in refusal and len(refusal) < 1000
