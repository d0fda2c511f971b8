"""Which files of a folder are read, and as what."""

import json
import struct
import sys
import time

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from tests.harness import write_experiment
from tests.parts import TINY
from tests.safety.pictures import reading, save_noise, save_pair
from tests.styles.graph.parts import GRAPH
from tests.styles.metric.parts import TINY as METRIC

BICUBIC = ("eval", "bicubic", "--scale", 2, "--json", "--hr")


def test_set5_is_scored_as_in_the_papers(raysr_command, shared):
    printed = raysr_command("eval", "bicubic", "--scale", 4, "--json", "--hr", shared / "data/set5/x4")
    report = json.loads(printed.out)
    assert (report["images"], round(report["psnr"], 2), report["protocol"]["lr"]) == (5, 28.43, "given")


@pytest.mark.parametrize(
    ("hr", "lr", "other_scale"),
    [
        ("hr/{}", "lr/{}", None),
        ("GT/{}", "LRx2/{}", "LRx4/{}"),
        ("HR/clip/{}", "LR_bicubic/X2/clip/{}x2", "LR_bicubic/X4/clip/{}x4"),
        ("{}", "LR/X2/{}", "LR/X4/{}"),
    ],
)
def test_lr_images_under_hr_are_paired(raysr_command, tmp_path, hr, lr, other_scale):
    for name in "ab":
        large = tmp_path / f"set/{hr.format(name)}.png"
        save_pair(large, tmp_path / f"set/{lr.format(name)}.png")
        save_pair(large, tmp_path / f"small/{name}.png")
        if other_scale:
            save_pair(large, tmp_path / f"set/{other_scale.format(name)}.png", 4)
    (tmp_path / "large").mkdir()
    for name in "ab":
        (tmp_path / f"large/{name}.png").symlink_to(tmp_path / f"set/{hr.format(name)}.png")
    named = json.loads(raysr_command(*BICUBIC, "large", "--lr", "small").out)
    assert json.loads(raysr_command(*BICUBIC, "set").out) == named
    assert "data: 2 samples" in raysr_command("check", reading(tmp_path, {"hr": "set"})).out


def test_compare_pairs_them_too(raysr_command, tmp_path):
    for name in "ab":
        save_pair(tmp_path / f"set/GT/{name}.png", tmp_path / f"set/LRx2/{name}.png")
    psnr = json.loads(raysr_command(*BICUBIC, "set/GT", "--lr", "set/LRx2").out)["psnr"]
    assert f"{psnr:.2f}" in raysr_command("compare", "bicubic", "--scale", 2, "--set", "set").out
    (tmp_path / "set/LRx2/b.png").unlink()
    said = raysr_command("compare", "bicubic", "--scale", 2, "--set", "set", status=2).err
    assert "look like LR images" in said


def test_a_run_pairs_them_too_unless_it_is_told_not_to(raysr_command, tmp_path):
    for name in "ab":
        save_noise(tmp_path / f"set/hr/{name}.png", 48)
        save_noise(tmp_path / f"set/lr/{name}.png", 24)
    file = reading(tmp_path, {"hr": "builtin:photos/train"}, {"hr": "set"})
    for name, find, expected in (("paired", "true", (2, "given")), ("all", "false", (4, "bicubic"))):
        settings = (f"name={name}", f"data.val.v.find_lr={find}", "train.steps=1")
        raysr_command("train", file, "--local", *settings)
        report = json.loads(raysr_command("eval", f"runs/{name}", "--json").out)
        assert (report["images"], report["protocol"]["lr"]) == expected


@pytest.mark.parametrize(
    "small",
    [["lr/a"], ["LR_bicubic/a", "LR_bicubic/b", "LR_unknown/a", "LR_unknown/b"], ["hr/a_LR", "hr/b_LR"]],
    ids=["one is missing", "two kinds", "side by side"],
)
def test_a_layout_that_is_not_plain_is_refused(raysr_command, tmp_path, small):
    for name in "ab":
        save_noise(tmp_path / f"set/hr/{name}.png", 48)
    for name in small:
        save_noise(tmp_path / f"set/{name}.png", 24)
    said = raysr_command(*BICUBIC, "set", status=2).err
    assert "look like LR images" in said and "find_lr" not in said
    for train, val in (({"hr": "set"}, None), ({"hr": "builtin:photos/train"}, {"hr": "set"})):
        assert "`find_lr: false`" in raysr_command("check", reading(tmp_path, train, val), status=2).err


def test_shrunk_copies_whose_size_was_rounded_up_are_refused(raysr_command, tmp_path):
    for name in "ab":
        save_noise(tmp_path / f"set/original/{name}.png", 49)
        save_noise(tmp_path / f"set/x2/{name}.png", 25)
    assert "look like LR images" in raysr_command(*BICUBIC, "set", status=2).err


def test_lr_images_never_take_the_place_of_a_degradation(raysr_command, tmp_path):
    save_pair(tmp_path / "set/hr/a.png", tmp_path / "set/lr/a.png")
    degraded = {"hr": "set", "degradation": {}}
    for train, val in ((degraded, None), ({"hr": "builtin:photos/train"}, degraded)):
        assert "look like LR images" in raysr_command("check", reading(tmp_path, train, val), status=2).err


def scores(raysr_command, folder):
    return json.loads(raysr_command(*BICUBIC, folder).out)["per_image"]


def test_every_format_gives_the_pixels_that_pillow_shows(raysr_command, tmp_path):
    pillow_heif.register_heif_opener()
    kinds = ["jfif", "jpe", "avif", "heic", "gif", "jp2", "ppm", "tga", "pcx"]
    kinds += ["qoi", "dds", "sgi", "dib", "ico", "apng", "mpo"]
    (tmp_path / "as_png").mkdir()
    for kind in kinds:
        save_noise(tmp_path / f"mixed/{kind}.{kind.upper()}", 32)
        Image.open(tmp_path / f"mixed/{kind}.{kind.upper()}").save(tmp_path / f"as_png/{kind}.png")
    deep = np.random.default_rng(0).integers(0, 2**16, (32, 32), np.uint16)
    (tmp_path / "mixed/deep.pgm").write_bytes(b"P5 32 32 65535\n" + deep.astype(">u2").tobytes())
    Image.fromarray(deep).save(tmp_path / "as_png/deep.png")
    found = scores(raysr_command, "mixed")
    assert found.keys() == {*kinds, "deep"} and found == scores(raysr_command, "as_png")


@pytest.mark.parametrize("kind", ["avif", "heic"])
def test_a_turned_photograph_is_turned_once(raysr_command, tmp_path, kind):
    pillow_heif.register_heif_opener()
    pixels, exif = np.zeros((32, 64, 3), np.uint8), Image.Exif()
    pixels[:, :32], exif[0x0112] = 255, 6  # a viewer turns the left edge to the top
    Image.fromarray(pixels).save(tmp_path / f"a.{kind}", exif=exif.tobytes())
    raysr_command("upscale", "bicubic", f"a.{kind}", "b.png", "--scale", 1)
    shown = np.asarray(Image.open(tmp_path / "b.png"))
    assert shown.shape == (64, 32, 3) and shown[:24].min() > 240 and shown[40:].max() < 15


def test_what_is_left_out_is_named(raysr_command, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    for name in ("a.png", "b.jfif", "c.jpg", "drawing.eps"):
        save_noise(tmp_path / "set" / name)
    for name in ("phone.HEIC", "raw.cr3", *(f"{number}.txt" for number in range(30))):
        (tmp_path / "set" / name).touch()
    file = reading(tmp_path, {"hr": "set"})
    for command in (("check", file), (*BICUBIC, "set"), ("upscale", "bicubic", "set", "out", "--scale", 2)):
        said = "".join(raysr_command(*command))
        assert all(name in said for name in ("phone.HEIC", "raysr[heic]", "raw.cr3", "drawing.eps", "0.txt"))
    said = "".join(raysr_command("check", file, "data.train.extensions=[png, .JPG]"))
    assert "data: 2 samples" in said and "b.jfif: not among `extensions`" in said
    assert "Did you mean 'png'" in raysr_command("check", file, "data.train.extensions=[pngg]", status=2).err


def test_a_huge_gif_is_refused_from_its_header(raysr_command, tmp_path):
    save_noise(tmp_path / "set/a.png")
    size = struct.pack("<HH", 13000, 13000)
    header = b"GIF89a" + size + b"\x80\0\0" + bytes(6) + b",\0\0\0\0" + size
    (tmp_path / "set/huge.gif").write_bytes(header + b"\0\x02\x02\x44\x01\0;")
    for command in (("train", reading(tmp_path, {"hr": "set"}), "--local"), (*BICUBIC, "set")):
        assert "huge.gif: has more than 160,000,000 pixels" in raysr_command(*command, status=2).err


def test_a_scale_beyond_the_images_is_refused(raysr_command):
    began = time.process_time()
    said = raysr_command("eval", "bicubic", "--scale", 2000, "--hr", "builtin:photos/val", status=2).err
    assert "2000" in said and time.process_time() - began < 10


ENLARGING = {"type": "resize", "factor": 4, "of": "current"}


@pytest.mark.parametrize(
    "steps",
    [
        [ENLARGING] * 12,
        [ENLARGING | {"prob": 0.01}] * 12,
        [{"type": "one_of", "steps": [{"type": "jpeg"}, {"type": "sequence", "steps": [ENLARGING] * 12}]}],
        [{"type": "shuffle", "steps": [ENLARGING, {"type": "resize"}] * 12}],
    ],
    ids=["always", "seldom", "nested", "in some orders"],
)
def test_chained_enlargements_are_refused(raysr_command, tmp_path, steps):
    photos = {"hr": "builtin:photos/train"}
    degraded = {"hr": "builtin:photos/val", "degradation": steps}
    for train, val, key in ((degraded, None, "train"), (photos, degraded, "val.v")):
        said = raysr_command("check", reading(tmp_path, train, val), status=2).err
        assert f"data.{key}.degradation: its `resize` steps can make an image" in said


def test_enlargements_that_are_undone_in_turn_are_fine(raysr_command, tmp_path):
    steps = [ENLARGING, ENLARGING | {"factor": 0.25}] * 12
    raysr_command("check", reading(tmp_path, {"hr": "builtin:photos/train", "degradation": steps}))


def test_eval_refuses_a_runs_set_that_has_changed(raysr_command, tmp_path):
    save_noise(tmp_path / "held/a.png")
    file = reading(tmp_path, {"hr": "builtin:photos/train"}, {"hr": "held"}, TINY)
    raysr_command("train", file, "--local", "train.steps=1")
    save_noise(tmp_path / "held/b.png")
    assert "was validated on other images" in raysr_command("eval", "runs/tiny", status=2).err
    assert "mean of 2" in raysr_command("eval", "runs/tiny", "--hr", "held").out


def test_a_graph_is_not_shown_what_it_is_scored_against(raysr_command, tmp_path):
    file = reading(tmp_path, {"hr": "builtin:photos/train"}, {"hr": "builtin:photos/val"}, GRAPH)
    shrink = "steps.restore.injectors.noisy={type: interpolate, in: hq, scale_factor: 0.5}"
    assert "`evaluate.sees_hr: true`" in raysr_command("check", file, shrink, status=2).err
    raysr_command("check", file, shrink, "evaluate.sees_hr=true")


def test_embed_reads_every_format_and_names_the_rest(raysr_command, tmp_path):
    raysr_command("train", write_experiment(tmp_path, METRIC), "--local", "train.steps=1", "name=vectors")
    for name in ("a.png", "b.jfif", "c.avif", "d.pdf"):
        save_noise(tmp_path / "set" / name)
    said = raysr_command("embed", "runs/vectors", "set", "vectors.npz").err
    assert list(np.load(tmp_path / "vectors.npz")["names"]) == ["a.png", "b.jfif", "c.avif"]
    assert "d.pdf: not an image format" in said
