"""The sets that `raysr data prepare` makes."""

from pathlib import Path

import pytest
import yaml
from PIL import Image

import raysr
from benchmarks.prepare.spoiling import resized
from tests.commands.processes import ROOT
from tests.prepare.piles import column, contents, rows, save, scene, sets_of, write_scenes

THIRDS = ("--val", "0.3", "--test", "30%")


def test_the_split_follows_the_content_and_added_files_move_none(prepare):
    write_scenes("pile", range(120))
    prepare("pile", "out", *THIRDS)
    first = column("split")
    assert all(22 <= list(first.values()).count(name) <= 50 for name in ("val", "test"))
    for seed in range(150):
        save(scene(seed), f"other/renamed{seed}.bmp")
    prepare("other", "fresh", *THIRDS)
    again = column("split", "fresh")
    assert [again[f"other/renamed{seed}.bmp"] for seed in range(120)] == [
        first[f"pile/{seed}.png"] for seed in range(120)
    ]


@pytest.mark.parametrize("keep", ["poor", "all"])
def test_a_better_copy_that_comes_later_goes_where_the_first_went(prepare, keep):
    for seed in range(20):
        save(resized(scene(seed), 0.7), f"pile/small/{seed}.png")
    prepare("pile", "out", *THIRDS, "--keep", keep, small=False)
    first = column("split")
    write_scenes("pile/large", range(20))
    prepare("pile", "out", *THIRDS, "--keep", keep, small=False)
    folders = ["large"] if keep == "poor" else ["large", "small"]
    assert {*sets_of()} == {
        f"{first[f'pile/small/{seed}.png']}/{folder}/{seed}.png" for seed in range(20) for folder in folders
    }


def test_images_that_are_only_alike_are_both_kept_on_one_side(prepare):
    write_scenes("pile/a", range(20))
    for seed in range(20):
        save(Image.blend(scene(seed), scene(100 + seed), 0.32), f"pile/b/{seed}.png")
    prepare("pile", "out", *THIRDS)
    splits = column("split")
    assert {*splits.values()} == {"train", "val", "test"}
    assert all(splits[f"pile/a/{seed}.png"] == splits[f"pile/b/{seed}.png"] for seed in range(20))


def test_an_image_that_is_like_one_of_each_side_is_left_out(prepare):
    for seed in range(0, 40, 2):
        for name, share in (("a", 0.27), ("b", 0.73)):
            save(Image.blend(scene(seed), scene(seed + 1), share), f"pile/{seed}{name}.png")
    prepare("pile", "out", "--val", "0.5")
    first, before = column("split"), sets_of()
    apart = [seed for seed in range(0, 40, 2) if first[f"pile/{seed}a.png"] != first[f"pile/{seed}b.png"]]
    for seed in apart:
        save(Image.blend(scene(seed), scene(seed + 1), 0.5), f"pile/{seed}between.png")
    for _ in range(2):
        prepare("pile", "out", "--val", "0.5")
        assert {column("fate")[f"pile/{seed}between.png"] for seed in apart} == {"crossing"}
        assert sets_of() == before


def train_by(printed, example, block, overrides):
    """A step of a shipped experiment, on the data that the closing lines show."""
    lines = printed.out.partition("In an experiment file:")[2].split("#")[block]
    shown = yaml.safe_load(f"#{lines}")
    values = yaml.safe_load((ROOT / f"experiments/{example}.yml").read_text())
    shown["data"]["train"] |= overrides
    values["data"] |= shown.pop("data")
    values |= shown | {"tracking": False, "train": {"steps": 1, "batch_size": 4}}
    values.pop("tune", None)
    Path("mine.yml").write_text(yaml.safe_dump(values))
    result = raysr.run(raysr.load("mine.yml"), local=True)
    assert result.status == "finished"
    return result.trials[0]


@pytest.mark.parametrize("flags", [(), ("--shards", "--shard-size", "50kB")])
def test_an_upscaler_trains_on_what_the_closing_lines_show(prepare, flags):
    write_scenes("pile", range(16))
    write_scenes("pile/lr", [16])
    trial = train_by(prepare("pile", "my out", *THIRDS, *flags), "sr", 0, {"patch": 32})
    assert "val/psnr" in trial.last
    assert "test/psnr" in trial.test


@pytest.mark.parametrize("by", ["image", "class"])
def test_class_folders_stay_and_can_go_whole(prepare, by):
    for number in range(8):
        write_scenes(f"pile/class{number}", range(8 * number, 8 * number + 8))
    printed = prepare("pile", "out", "--val", "0.4", "--split-by", by)
    assert {name.partition("/")[2] for name in sets_of()} == {*contents("pile")}
    train, val = ({path.name for path in Path("out", name).iterdir()} for name in ("train", "val"))
    assert val and bool(train & val) == (by == "image")
    if by == "class":
        assert "val/map_at_r" in train_by(printed, "metric", 1, {"per_class": 2}).last


def write_pairs(hr, lr, seeds, ending="x2"):
    for seed in seeds:
        save(scene(seed), f"{hr}/{seed}.png")
        save(resized(scene(seed), 0.5), f"{lr}/{seed}{ending}.png")


def test_pairs_stay_paired(prepare):
    write_pairs("pile/set_HR", "pile/set_LR_bicubic/X2", range(14))
    Path("pile/set_LR_bicubic/X2/0x2.png").unlink()
    Path("pile/set_HR/1.png").write_bytes(b"broken")
    save(scene(2, side=20), "pile/set_LR_bicubic/X2/2x2.png")
    save(Image.new("RGB", (64, 64)), "pile/set_HR/3.png")
    printed = prepare("pile", "out", *THIRDS, "--min-side", 48, small=False)
    table = rows()
    assert [table[f"pile/set_HR/{seed}.png"]["fate"] for seed in range(4)] == [
        "unpaired",
        "unreadable",
        "unpaired",
        "flat",
    ]
    expected = {}
    for seed in range(4, 14):
        split = table[f"pile/set_HR/{seed}.png"]["split"]
        expected[f"{split}/hr/{seed}.png"] = Path(f"pile/set_HR/{seed}.png").read_bytes()
        expected[f"{split}/lr/{seed}x2.png"] = Path(f"pile/set_LR_bicubic/X2/{seed}x2.png").read_bytes()
    assert sets_of() == expected
    assert "val/psnr" in train_by(printed, "sr", 0, {"patch": 32}).last


def test_partners_can_be_named_and_namesakes_keep_their_own(prepare):
    write_pairs("one", "one_small", [0], "x2m")
    save(scene(5), "two/0.png")
    save(resized(scene(5), 0.5), "two_small/0.png")
    prepare("one", "two", "out", "--lr", "one_small", "--lr", "two_small")
    outputs = column("output")
    assert outputs["one/0.png"] == "train/hr/0.png" != outputs["two/0.png"]
    assert outputs["one_small/0x2m.png"] == "train/lr/0.png"
    assert outputs["two_small/0.png"] == outputs["two/0.png"].replace("/hr/", "/lr/")


def test_partners_of_several_scales_must_be_chosen_among(prepare):
    write_pairs("pile/HR", "pile/LR/X2", range(3))
    write_pairs("pile/HR", "pile/LR/X4", range(3), "x4")
    assert "several LR partners" in prepare("pile", "out", status=2).err
    prepare("pile", "out", "--lr", "pile/LR/X2")
    assert {*sets_of()} == {f"train/{name}.png" for n in range(3) for name in (f"hr/{n}", f"lr/{n}x2")}
