"""Samples of images that the cache has no room for, and lists that name a few files of a remote folder."""

import numpy as np
import pytest
import torch

from raysr.data import imageset
from raysr.data.classes import open_classes
from raysr.data.images.resize import resize_bicubic, shrink_window
from raysr.data.pairs.config import TrainPairsConfig
from raysr.data.pairs.datasets import TrainPairs
from raysr.errors import InputError
from raysr.storage.cache_budget import mirrors_folder


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("scale", [1, 2, 3, 4, 5, 7, 8])
def test_a_window_has_the_bits_of_the_whole_shrunk_image(scale, dtype):
    random, top_level = np.random.default_rng(scale), np.iinfo(dtype).max
    for shape in ((scale, 2 * scale + 1, 1), (67, 1031, 3)):
        pixels = random.integers(0, top_level + 1, shape, dtype)
        height, width = shape[0] // scale, shape[1] // scale
        trimmed = torch.from_numpy(pixels[: height * scale, : width * scale].astype(np.float32))
        whole = resize_bicubic(trimmed.permute(2, 0, 1), 1 / scale).permute(1, 2, 0).numpy()
        whole = np.floor(whole + 0.5).clip(0, top_level)
        side = min(height, 6)
        for top in (0, (height - side) // 2, height - side):
            for left in (0, *random.integers(0, width - side + 1, 5), width - side):
                window = shrink_window(pixels, scale, top, left, side, side)
                assert window.dtype == dtype
                assert np.array_equal(window, whole[top : top + side, left : left + side])


@pytest.mark.parametrize("detail", [1, 3])
def test_an_uncached_sample_is_the_cached_one_from_one_decoding(tmp_path, write, monkeypatch, detail):
    for index in range(3):
        write(f"set/{index}.png", (50 + index, 61))
    config = TrainPairsConfig(hr=str(tmp_path / "set"), patch=12, detail=detail)
    cached = TrainPairs(config, scale=3).batch(range(10))
    monkeypatch.setenv("RAYSR_CACHE", str(tmp_path / "empty"))
    monkeypatch.setenv("RAYSR_CACHE_GB", "0")
    pairs, decoded, read = TrainPairs(config, scale=3), [], imageset.read_image
    monkeypatch.setattr(imageset, "read_image", lambda *given: decoded.append(1) or read(*given))
    monkeypatch.setattr("raysr.data.images.resize.shrink_window", None)  # as `shrink_pixels` would call it
    uncached = pairs.batch(range(10))
    assert all(torch.equal(cached[key], uncached[key]) for key in ("lr", "hr"))
    assert 0 < len(decoded) <= 10 * (1 if detail == 1 else 1 + detail)


def fetched():
    return sorted(file.name for file in mirrors_folder().rglob("*.png"))


def test_a_list_of_pairs_fetches_what_it_names_and_their_partners(tmp_path, write, monkeypatch):
    monkeypatch.setenv("RAYSR_CACHE", str(tmp_path / "own"))
    for name in "abcd":
        write(f"hr/sub/{name}.png", (16, 16))
    for name in ("sub/ax2", "bx2", "other", "sub/cx2", "sub/dx2"):
        write(f"lr/{name}.png", (8, 8))
    (tmp_path / "list.txt").write_text("sub/a.png (16,16,3)\nsub/b.png\nsub/c.png, other.png\n")
    local = {key: tmp_path / name for key, name in {"hr": "hr", "lr": "lr", "list": "list.txt"}.items()}
    here, remote = (
        TrainPairs(TrainPairsConfig(patch=8, **{key: spell(path) for key, path in local.items()}), scale=2)
        for spell in (str, lambda path: path.as_uri())
    )
    assert fetched() == ["a.png", "ax2.png", "b.png", "bx2.png", "c.png", "other.png"]
    assert remote.digests == here.digests and len(remote) == 3


def test_a_list_whose_partners_are_named_otherwise_says_so(tmp_path, write):
    write("hr/a.png", (16, 16))
    write("lr/a_small.png", (8, 8))
    (tmp_path / "list.txt").write_text("a.png\n")
    places = {name.partition(".")[0]: (tmp_path / name).as_uri() for name in ("hr", "lr", "list.txt")}
    with pytest.raises(InputError, match=r"(?s)has no LR partner named.*lr_names"):
        TrainPairs(TrainPairsConfig(patch=8, **places), scale=2)


def test_a_list_of_classes_fetches_what_it_names_and_the_folder_later_the_rest(tmp_path, write, monkeypatch):
    monkeypatch.setenv("RAYSR_CACHE", str(tmp_path / "own"))
    for name in ("cat/a", "cat/b", "dog/c", "dog/d"):
        write(f"pets/{name}.png")
    (tmp_path / "pets/some.csv").write_text("path,label\ncat/a.png,cat\ndog/d.png,dog\n")
    assert len(open_classes((tmp_path / "pets/some.csv").as_uri(), channels=3)) == 2
    assert fetched() == ["a.png", "d.png"]
    assert len(open_classes((tmp_path / "pets").as_uri(), channels=3)) == 4
