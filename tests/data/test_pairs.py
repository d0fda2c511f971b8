import numpy as np
import pytest
import torch
from PIL import Image

from raysr.data.images.cache import clear_cache
from raysr.data.pairs.config import PairsConfig, TrainPairsConfig
from raysr.data.pairs.datasets import TrainPairs, ValPairs
from raysr.errors import InputError


def train_pairs(hr, *, scale=2, channels=3, seed=0, patch=8, **options):
    config = TrainPairsConfig(hr=hr, patch=patch, **options)
    return TrainPairs(config, scale=scale, channels=channels, seed=seed)


def val_pairs(hr, *, scale=2, channels=3, **options):
    return ValPairs(PairsConfig(hr=hr, **options), scale=scale, channels=channels)


@pytest.mark.parametrize("scale", [1, 2, 3, 4])
def test_crops_are_aligned_in_every_orientation(tmp_path, write, scale):
    for index in range(2):
        lr = write(f"lr/{index}x{scale}.png", (9, 12 + index))
        hr = lr.repeat(scale, axis=0).repeat(scale, axis=1)
        write(f"hr/{index}.png", np.pad(hr, [(0, scale - 1), (0, 1), (0, 0)]))
    batch = train_pairs(tmp_path / "hr", lr=tmp_path / "lr", scale=scale, patch=4 * scale).batch(range(200))
    assert (batch["lr"].shape, batch["lr"].dtype) == ((200, 3, 4, 4), torch.uint8)
    assert torch.equal(batch["lr"].repeat_interleave(scale, 2).repeat_interleave(scale, 3), batch["hr"])


@pytest.mark.parametrize(("flip", "rotate"), [(False, False), (True, False), (False, True), (True, True)])
def test_exactly_the_asked_for_crops_occur(tmp_path, write, flip, rotate):
    image = write("hr/a.png", (10, 12))
    expected = [image[top : top + 8, left : left + 8] for top in (0, 2) for left in (0, 2, 4)]
    if flip:
        expected += [np.fliplr(crop) for crop in expected]
    if rotate:
        expected += [np.flipud(crop) for crop in expected]
        expected += [crop.swapaxes(0, 1) for crop in expected]
    crops = train_pairs(tmp_path / "hr", flip=flip, rotate=rotate).batch(range(500))["hr"].permute(0, 2, 3, 1)
    assert {crop.numpy().tobytes() for crop in crops} == {crop.tobytes() for crop in expected}


def test_a_sample_depends_only_on_seed_and_position(tmp_path, write, monkeypatch):
    for index in range(3):
        write(f"hr/{index}.png", (25, 31))
    options = {"scale": 3, "patch": 9}
    whole = train_pairs(tmp_path / "hr", **options).batch(range(10))
    assert not torch.equal(
        whole["hr"], train_pairs(tmp_path / "hr", seed=1, **options).batch(range(10))["hr"]
    )
    clear_cache()
    monkeypatch.setenv("RAYSR_CACHE_GB", "0")
    uncached = train_pairs(tmp_path / "hr", **options)
    for position in reversed(range(10)):
        alone = uncached.batch(range(position, position + 1))
        assert all(torch.equal(alone[key][0], whole[key][position]) for key in ("lr", "hr"))


def test_8_and_16_bit_images_mix_in_one_grey_set(tmp_path, write):
    write("hr/deep.png", np.full((8, 8), 1001, np.uint16))
    write("hr/shallow.png", np.full((8, 8, 3), 200, np.uint8))
    for tensor in train_pairs(tmp_path / "hr", channels=1).batch(range(2)).values():
        assert (tensor.dtype, tensor.shape[1]) == (torch.uint16, 1)
        assert np.unique(tensor.numpy()).tolist() == [1001, 200 * 257]


def test_made_lr_is_rounded_bicubic_of_the_trimmed_image(tmp_path, write):
    image = write("hr/a.png", (43, 41))
    ((name, lr, hr),) = val_pairs(tmp_path / "hr", scale=4)
    assert name == "a"
    assert np.array_equal(hr.permute(1, 2, 0), image[:40, :40] / np.float32(255))
    red = Image.fromarray(image[:40, :40, 0].astype(np.float32)).resize((10, 10), Image.BICUBIC)
    assert np.array_equal((lr[0] * 255).round()[2:-2, 2:-2], np.rint(red)[2:-2, 2:-2])


def test_partners_are_found_by_name(tmp_path, write):
    names = {
        "0001.png": "0001x2.png",
        "a.bmp": "a.bmp",
        "a.png": "a.png",
        "caf\u00e9.png": "cafe\u0301.png",
        "sub/a.png": "sub/a_x2.BMP",
    }
    for level, (hr, lr) in enumerate(names.items()):
        write(f"hr/{hr}", np.full((8, 8), level, np.uint8))
        write(f"lr/{lr}", np.full((4, 4), level, np.uint8))
    pairs = val_pairs(tmp_path / "hr", lr=tmp_path / "lr")
    assert [pair.name for pair in pairs] == ["0001", "a_bmp", "a_png", "café", "sub/a"]
    assert all(pair.lr.mean() == pytest.approx(pair.hr.mean()) for pair in pairs)


def test_every_fault_is_in_one_message(tmp_path, write, caplog):
    sizes = {
        "good": ((16, 16), (8, 8)),
        "lonely": ((16, 16), None),
        "orphan": (None, (8, 8)),
        "tiny": ((6, 6), (3, 3)),
        "trimmed": ((9, 9), (3, 3)),
        "scale": ((16, 16), (4, 4)),
        "over": ((15, 15), (8, 8)),
        "empty": ((16, 16), (8, 8)),
        "twice": ((16, 16), None),
    }
    for name, pair in sizes.items():
        for side, size in zip(("hr", "lr"), pair, strict=True):
            if size:
                write(f"{side}/{name}.png", size)
    write("lr/twice.bmp", (8, 8))
    write("lr/twice.jpg", (8, 8))
    (tmp_path / "lr/empty.png").write_bytes(b"")
    with pytest.raises(InputError, match="8 files") as raised:
        train_pairs(tmp_path / "hr", lr=tmp_path / "lr")
    assert len(train_pairs(tmp_path / "hr", lr=tmp_path / "lr", skip_bad=True)) == 1
    for line in [
        "hr/lonely.png: has no LR partner",
        "lr/orphan.png: has no HR partner",
        "hr/tiny.png: is 6x6, smaller than the 8x8 needed",
        "lr/trimmed.png: is 3x3, smaller than the 4x4 needed",
        "lr/scale.png: is 4x4, but at scale 2 its 16x16 HR partner needs 8x8",
        "lr/over.png: is 8x8, but",
        "lr/empty.png: is empty",
        "hr/twice.png: has several LR partners",
    ]:
        assert line in str(raised.value)
        assert line in caplog.text


@pytest.mark.parametrize("with_lr", [False, True])
def test_a_patch_larger_than_every_image_gets_a_short_message_that_names_it(tmp_path, write, with_lr):
    for index in range(30):
        write(f"hr/{index}.png", (21 + index, 60))
        write(f"lr/{index}.png", ((21 + index) // 2, 30))
    lr = tmp_path / "lr" if with_lr else None
    with pytest.raises(InputError, match="30 files cannot be used") as raised:
        train_pairs(tmp_path / "hr", lr=lr, patch=64)
    lines = str(raised.value).splitlines()
    assert len(lines) == 6
    assert lines[-2:] == [
        "  and 27 more like these",
        "    Each image must hold the training crop, and `patch` is 64. Lower it to 20 to use them.",
    ]
    assert len(train_pairs(tmp_path / "hr", lr=lr, patch=20)) == 30


def test_a_frequent_problem_does_not_hide_a_rare_one(tmp_path, write):
    for index in range(20):
        write(f"hr/{index}.png", (8, 8))
        write(f"lr/{index}_small.png", (4, 4))
    (tmp_path / "hr/z.png").touch()
    write("lr/z.png", (4, 4))
    with pytest.raises(InputError, match=r"(?s)no LR partner.*17 more.*`lr_names`.*z\.png: is empty"):
        val_pairs(tmp_path / "hr", lr=tmp_path / "lr")
    assert len(val_pairs(tmp_path / "hr", lr=tmp_path / "lr", lr_names="{}_small", skip_bad=True)) == 20


@pytest.mark.parametrize("form", ["path", "uri", "link"])
def test_lr_folders_inside_the_hr_folder_are_left_out(tmp_path, write, caplog, form):
    for name in "ab":
        write(f"set/{name}.png", (16, 16))
        write(f"set/LR_bicubic/X2/{name}x2.png", (8, 8))
        write(f"set/LR_bicubic/X4/{name}x4.png", (4, 4))
    hr, lr = tmp_path / "set", tmp_path / "set/LR_bicubic/X2"
    if form == "link":
        (hr := tmp_path / "link").symlink_to(tmp_path / "set")
    hr, lr = (each.as_uri() if form == "uri" else each for each in (hr, lr))
    assert val_pairs(hr, lr=lr).names == ["a", "b"]
    assert len(train_pairs(hr, lr=lr)) == 2
    assert not caplog.text


def test_a_nested_folder_of_any_name_is_left_out_on_either_side(tmp_path, write):
    for hr, lr in (("one", "one/small"), ("two/large", "two")):
        write(f"{hr}/a.png", (16, 16))
        write(f"{lr}/a.png", (8, 8))
        assert val_pairs(tmp_path / hr, lr=tmp_path / lr).names == ["a"]
    write("one/smaller/b.png", (16, 16))
    with pytest.raises(InputError, match=r"smaller/b\.png: has no LR partner"):
        val_pairs(tmp_path / "one", lr=tmp_path / "one/small")


@pytest.mark.parametrize(
    ("names", "suspect"),
    [
        ({"a.png": 32, "LR_bicubic/X4/other.png": 8}, "LR_bicubic/X4/other.png"),
        ({"HR/a.png": 33, "small/ax2.png": 16}, "small/ax2.png"),
        ({"img_1.png": 32, "img_1_LR.png": 8}, "img_1_LR.png"),
        ({"cats/1.png": 32, "dogs/1.png": 16, "dogs/2.png": 16, "dogs/3.png": 16}, None),
        ({"a.png": 32, "aT0.png": 16, "walrus/b.png": 16, "my_lr.png": 16}, None),
    ],
)
def test_without_lr_what_looks_like_it_is_refused(tmp_path, write, names, suspect):
    for name, side in names.items():
        write(f"set/{name}", (side, side))
    for pairs in (train_pairs, val_pairs):
        assert len(pairs(tmp_path / "set", find_lr=suspect is None)) == len(names)
        if suspect:
            with pytest.raises(InputError, match=f"look like LR images, such as {suspect},"):
                pairs(tmp_path / "set")


def test_a_skipped_image_under_the_scale_does_not_shift_the_others(tmp_path, write):
    write("hr/a.png", (1, 1))
    (tmp_path / "hr/b.png").touch()
    write("hr/c.png", (8, 12))
    ((name, lr, _),) = val_pairs(tmp_path / "hr", skip_bad=True)
    assert (name, lr.shape) == ("c", (3, 4, 6))


def test_builtin_validation_photographs():
    assert [pair.hr.shape for pair in val_pairs("builtin:photos/val", scale=4)] == [
        (3, 300, 448),
        (3, 400, 600),
    ]
