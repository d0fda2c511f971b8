"""What `raysr data prepare` leaves out."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from benchmarks.prepare import rules
from benchmarks.prepare.spoiling import GOOD, SPOILT, photographs, recompressed, resized, write_changed
from raysr.data.prepare.likeness import find_links
from tests.prepare.piles import column, contents, photograph, rows, save, scene

FATES = {
    "thumbnail": "tiny",
    "flat": "flat",
    "defocused": "blurred",
    "shaken": "blurred",
    "pixelated": "enlarged",
    "JPEG 5-40, cropped": "compressed",
    "WebP 5-40": "compressed",
}


@pytest.fixture
def spoilt(tmp_path):
    save(photograph("coffee"), tmp_path / "coffee.png")
    for kind in (*FATES, *GOOD):
        write_changed([tmp_path / "coffee.png"], tmp_path / "pile" / kind, (GOOD | SPOILT)[kind], seed=1)
    save(resized(resized(photograph("coffee"), 0.5), 2), tmp_path / "pile/doubled/coffee.png")
    return FATES | {"doubled": "enlarged"} | dict.fromkeys(GOOD, "kept")


def fates_by_folder():
    return {Path(source).parent.name: fate for source, fate in column("fate").items()}


def test_each_kind_of_damage_is_named_and_the_sources_stay_as_they_are(prepare, spoilt):
    before = contents("pile", hidden=True)
    prepare("pile", "out", "--keep", "duplicate", small=False)
    assert fates_by_folder() == spoilt
    assert contents("out/train") == {
        name: each for name, each in before.items() if name.split("/")[0] in GOOD
    }
    assert contents("pile", hidden=True) == before


def test_rules_can_be_loosened_and_turned_off_without_measuring_again(prepare, spoilt):
    prepare("pile", "out", "--keep", "duplicate", small=False)
    blockiness = rows()["pile/JPEG 5-40, cropped/coffee.png"]["blockiness"]
    printed = prepare("pile", "out", "--keep", "duplicate,tiny", "--max-blockiness", blockiness, small=False)
    assert "Measured 0 new" in printed.out
    assert fates_by_folder() == spoilt | {"thumbnail": "kept", "JPEG 5-40, cropped": "kept"}
    prepare("pile", "out", "--keep", "all", small=False)
    assert contents("out/train") == contents("pile")
    prepare("pile", "out", "--keep", "duplicate", small=False)
    assert {path.name for path in Path("out/train").iterdir()} == {*GOOD}


def test_sharp_lines_of_one_direction_are_not_taken_for_shake(prepare):
    """Cables before the sky, above a faint shore."""
    pixels = np.full((1024, 1024), 200, np.uint8)
    for left in range(0, 1024, 150):
        cv2.line(pixels, (left, 0), (left + 200, 768), 20, 5, cv2.LINE_AA)
    pixels[768:] = np.tile(np.asarray(photograph("gravel").convert("L"))[:256, :256] // 4, 4)
    save(Image.fromarray(pixels), "pile/sharp/a.png")
    save(Image.fromarray(cv2.blur(pixels, (1, 15))), "pile/shaken/a.png")
    prepare("pile", "out", "--keep", "duplicate")
    assert fates_by_folder() == {"sharp": "kept", "shaken": "blurred"}


def test_an_image_of_a_cameras_size_may_be_softer(prepare):
    grey = np.asarray(photograph("gravel").convert("L"))
    for kind, blur, repeats in (("small", 0.55, 1), ("camera", 0.55, 4), ("softer", 0.8, 4)):
        pixels = np.tile(cv2.GaussianBlur(grey, (0, 0), blur), (repeats, repeats))
        save(Image.fromarray(pixels), f"pile/{kind}/a.bmp")
    prepare("pile", "out", "--keep", "duplicate")
    assert fates_by_folder() == {"small": "enlarged", "camera": "kept", "softer": "enlarged"}, column(
        "resolution"
    )


def test_depth_and_format_do_not_change_the_measures(prepare):
    save(scene(0), "pile/shallow.png")
    save(scene(0), "pile/lossless.webp", lossless=True)
    cv2.imwrite("pile/deep.png", np.asarray(scene(0))[..., ::-1].astype(np.uint16) * 257)
    prepare("pile", "out", "--keep", "duplicate")
    assert set(column("fate").values()) == {"kept"}
    for measure in ("contrast", "sharpness", "resolution"):
        values = [float(value) for value in column(measure).values()]
        assert values == pytest.approx([values[0]] * 3, rel=0.02)


def test_broken_and_odd_files_get_a_row_each(prepare):
    save(scene(0), "pile/good.jpg", quality=95)
    Path("pile/cut.jpg").write_bytes(Path("pile/good.jpg").read_bytes()[:900])
    Path("pile/empty.png").touch()
    Path("pile/gone.png").symlink_to("nowhere")
    Path("pile/notes.txt").write_text("hello")
    Path("pile/.DS_Store").touch()
    save(Image.new("RGB", (1, 1)), "pile/dot.png")
    save(Image.new("L", (64, 64)), "pile/black.png")
    assert "notes.txt" in prepare("pile", "out").err
    expected = {"good.jpg": "kept", "notes.txt": "ignored", "dot.png": "tiny", "black.png": "flat"}
    expected |= dict.fromkeys(("cut.jpg", "empty.png", "gone.png"), "unreadable")
    assert column("fate") == {f"pile/{name}": fate for name, fate in expected.items()}


def test_the_best_of_several_copies_stays(prepare):
    for name in ("astronaut", "coffee"):
        image = photograph(name)
        save(image, f"pile/{name}/z_original.png")
        save(resized(image, 0.6), f"pile/{name}/shrunk.png")
        save(resized(image, 1.2), f"pile/{name}/enlarged.png")
        save(recompressed(image, 70), f"pile/{name}/recompressed.png")
        save(ImageOps.mirror(resized(image, 0.9)), f"pile/{name}/mirrored.png")
    for name in ("a", "b", "c"):
        save(Image.new("RGB", (64, 64), "white" if name < "c" else "black"), f"pile/blank/{name}.png")
    prepare("pile", "out", "--keep", "poor", small=False)
    assert {*contents("out/train")} == {
        "astronaut/z_original.png",
        "coffee/z_original.png",
        "blank/a.png",
        "blank/c.png",
    }
    assert rows()["pile/coffee/shrunk.png"]["like"].endswith("coffee/z_original.png")


def test_a_jpeg_is_preferred_to_what_was_made_from_it(prepare):
    for name in ("grass", "gravel", "coffee"):
        save(photograph(name), f"pile/{name}/original.jpg", quality=85)
        image = Image.open(f"pile/{name}/original.jpg")
        save(image, f"pile/{name}/a.png")
        save(image, f"pile/{name}/again.jpg", quality=70)
        save(resized(image, 1.15), f"pile/{name}/enlarged.png")
        save(resized(image, 0.9), f"pile/{name}/shrunk.png")
    prepare("pile", "out", "--keep", "poor", small=False)
    assert [Path(name).name for name in contents("out/train")] == ["original.jpg"] * 3


def test_a_slow_pan_is_not_one_picture(prepare):
    for left in range(0, 300, 3):
        save(photograph("coffee").crop((left, 50, left + 256, 306)), f"pile/{left}.png", compress_level=0)
    prepare("pile", "out", "--keep", "poor", small=False)
    assert 10 < len(contents("out/train")) < 60
    assert all(float(row["similarity"]) >= 0.95 for row in rows().values() if row["fate"] == "duplicate")


def test_the_search_finds_what_comparing_all_pairs_does():
    random = np.random.default_rng(0)
    vectors = random.standard_normal((4000, 144)).astype(np.float32)
    vectors[2000:] = vectors[:2000] + random.uniform(0, 0.33, (2000, 1)) * vectors[2000:]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    expected = np.argwhere(np.triu(vectors @ vectors.T >= 0.9, 1))
    links = find_links(vectors, 0.9)
    assert len(expected) == 2000
    assert np.array_equal(np.stack((links.first, links.second), axis=1), expected)


@pytest.mark.slow
def test_good_photographs_stay_and_spoilt_ones_go(shared, tmp_path):
    """The photographs are those that `make bench-prepare` counts on, but only a fifth are spoilt."""
    files = photographs(shared / "data", "counting")
    fates = rules.fates_by_kind(files, GOOD, tmp_path / "good")
    fates |= rules.fates_by_kind(files[::5], SPOILT, tmp_path / "spoilt")
    assert rules.share_kept(fates, GOOD) >= 0.95
    assert rules.share_kept(fates, SPOILT) <= 0.1
