"""`file://` goes through pyarrow as `s3://` does. The cluster tests use a real S3 server."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

from raysr.data.images.codec import encode_png
from raysr.data.imageset import open_images
from raysr.errors import InputError
from raysr.records.card import ModelCard
from raysr.storage.mirror import clear_mirrors, list_mirrors, local_copy
from raysr.weights.files import encode_weights, read_weights


@pytest.fixture
def remote(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYSR_CACHE", str(tmp_path / "cache"))
    folder = tmp_path / "bucket/photos"
    (folder / "inner").mkdir(parents=True)
    for name, level in (("a.png", 0.2), ("inner/b.png", 0.6)):
        (folder / name).write_bytes(encode_png(torch.full((3, 8, 8), level)))
    return folder


def test_only_what_has_changed_is_fetched_again(remote):
    copy = Path(local_copy(remote.as_uri()))
    untouched = (copy / "a.png").stat().st_ctime_ns
    (remote / "inner/b.png").unlink()
    (remote / "c.txt").write_text("new")
    assert local_copy(remote.as_uri()) == str(copy)
    assert sorted(path.name for path in copy.rglob("*.*")) == ["a.png", "c.txt"]
    assert (copy / "a.png").stat().st_ctime_ns == untouched
    (remote / "c.txt").write_text("old")
    os.utime(remote / "c.txt", (5, 5))
    assert Path(local_copy(remote.as_uri()), "c.txt").read_text() == "old"


def test_half_a_file_is_fetched_again(remote):
    file = Path(local_copy(remote.as_uri()), "a.png")
    file.write_bytes(file.read_bytes()[:10])
    assert Path(local_copy(remote.as_uri()), "a.png").read_bytes() == (remote / "a.png").read_bytes()


def test_images_and_weights_are_read_from_an_address(remote):
    assert [np.unique(image).tolist() for image in open_images(remote.as_uri())] == [[51], [153]]
    (remote / "w.safetensors").write_bytes(encode_weights({"w": torch.ones(2)}, ModelCard()))
    assert read_weights((remote / "w.safetensors").as_uri())["w"].tolist() == [1, 1]


def test_copies_are_listed_and_cleared(remote):
    copy = Path(local_copy(remote.as_uri()))
    size = sum(file.stat().st_size for file in remote.rglob("*.png"))
    assert list_mirrors() == [(remote.as_uri(), size)]
    assert clear_mirrors() == size and not copy.exists()


def test_an_empty_prefix_is_bad_input(remote):
    with pytest.raises(InputError, match=r"nothing at file://.*absent"):
        local_copy((remote / "absent").as_uri())
