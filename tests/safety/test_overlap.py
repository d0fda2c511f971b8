"""`sr` and `graph` never train on a validation image, unless they are told to."""

import shutil

import pytest
from PIL import Image

from tests.parts import TINY
from tests.safety.pictures import reading, save_noise, save_pair
from tests.styles.graph.parts import GRAPH


@pytest.fixture
def photos(tmp_path):
    for name in ("a", "b", "c", "val/d", "val/e"):
        save_pair(tmp_path / f"photos/{name}.png", tmp_path / f"small/{name}.png")
    return tmp_path / "photos"


@pytest.mark.parametrize(
    ("values", "train"),
    [(TINY, {}), (TINY, {"lr": "small"}), (TINY, {"degradation": {}}), (GRAPH, {})],
    ids=["bicubic", "pairs", "degraded", "graph"],
)
def test_a_validation_folder_inside_training_is_left_out(raysr_command, tmp_path, photos, values, train):
    file = reading(tmp_path, {"hr": "photos"} | train, {"hr": "photos/val"}, values)
    said = "".join(raysr_command("check", file))
    assert "data: 3 samples" in said and f"Not training on val/ of {photos}" in said
    assert "data: 5 samples" in raysr_command("check", file, "data.allow_overlap=true").out


def test_it_is_left_out_by_whatever_way_it_is_named(raysr_command, tmp_path, photos):
    (tmp_path / "held").symlink_to(photos / "val")
    for val in ({"hr": "held"}, {"lr": "small/val"}):
        file = reading(tmp_path, {"hr": "photos", "lr": "small"}, val)
        assert "data: 3 samples" in raysr_command("check", file).out


@pytest.mark.parametrize("kind", ["link", "copy", "other format"])
def test_an_image_in_both_sets_is_refused(raysr_command, tmp_path, photos, kind):
    save_noise(tmp_path / "held/own.png")
    twin = tmp_path / "held/twin.bmp"
    if kind == "link":
        twin.symlink_to(photos / "b.png")
    elif kind == "copy":
        shutil.copy(photos / "b.png", twin)
    else:
        Image.open(photos / "b.png").save(twin)
    file = reading(tmp_path, {"hr": "photos"}, {"hr": "held"}, augment={"mixup": {"prob": 0.5}})
    said = raysr_command("train", file, "--local", status=2).err
    assert "data.val.v: shares 1 image" in said
    assert f"{twin} is the same as {photos / 'b.png'}" in said
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ({"hr": "photos/val"}, {"hr": "photos"}),
        ({"hr": "photos/val"}, {"hr": "photos/val"}),
        ({"hr": "photos/val", "lr": "small/val"}, {"lr": "small/val"}),
        ({"hr": "photos", "list": "all.txt"}, {"hr": "photos/val"}),
    ],
)
def test_other_overlap_is_refused_unless_it_is_allowed(raysr_command, tmp_path, photos, train, val):
    (tmp_path / "all.txt").write_text("a.png\nval/d.png\nval/e.png\n")
    file = reading(tmp_path, train, val)
    said = raysr_command("check", file, status=2).err
    assert "shares 2 image" in said and "`data.allow_overlap: true`" in said
    raysr_command("check", file, "data.allow_overlap=true")


def test_two_lists_may_divide_one_folder(raysr_command, tmp_path, photos):
    (tmp_path / "train.txt").write_text("a.png\nval/d.png\n")
    (tmp_path / "val.txt").write_text("b.png\n")
    file = reading(tmp_path, {"hr": "photos", "list": "train.txt"}, {"hr": "photos", "list": "val.txt"})
    assert "data: 2 samples" in raysr_command("check", file).out
