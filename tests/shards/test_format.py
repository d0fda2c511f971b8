"""Shards as other programs read and write them, and `raysr data index`."""

import json
import tarfile

import cv2
import numpy as np
import pytest

from raysr.data.shards.images import ShardedImages
from raysr.data.shards.writing import Encoded, Sample, remove_shard, write_index, write_shard, written_shards
from raysr.errors import InputError
from raysr.storage.paths import StoredPath
from tests.shards.sets import encoded, numbers, pairs, picture, write_set, write_tar


def png(number, side=16):
    return encoded(picture(number, side)).content


def test_webdataset_reads_the_tiles_pairs_and_classes_of_any_names(tmp_path):
    webdataset = pytest.importorskip("webdataset")
    images = {
        "a.b/c.d": picture(1, 70, 100),
        "é" * 90: picture(2),
        "__x__/y": picture(3),
        "a.b/c_d": picture(4),
    }
    images["p.q"], images["p_q"] = picture(5), picture(6)
    samples = [Sample(key, encoded(each), encoded(each[::2, ::2]), "ü") for key, each in images.items()]
    write_set(tmp_path, samples, tile=32)
    read = list(webdataset.WebDataset(str(tmp_path / "00000.tar"), shardshuffle=False).decode("rgb8"))
    assert sorted(each["png"][0, 0, 0] for each in read) == [1] * 6 + [2, 3, 4, 5, 6]
    whole = np.zeros((70, 100, 3), np.uint8)
    for each in read:
        assert np.array_equal(each["lr.png"], each["png"][::2, ::2]) and each["class.txt"] == "ü"
        if tile := each.get("tile.json"):
            assert tile["of"] == "a.b/c.d" and 32 <= min(each["png"].shape[:2]) <= max(each["png"].shape) < 64
            whole[tile["top"] :, tile["left"] :][: len(each["png"]), : each["png"].shape[1]] += each["png"]
    assert np.array_equal(whole, images["a.b/c.d"])


def test_another_programs_tile_json_is_no_tile_of_raysr(tmp_path, raysr_command):
    write_tar(tmp_path / "theirs/0.tar", {"a.png": png(1), "a.tile.json": b'{"zoom": 12}'})
    raysr_command("data", "index", "theirs")
    assert [(shard.images, shard.tiles) for shard in ShardedImages(["theirs"]).shards] == [(1, 0)]


def test_what_webdataset_writes_is_indexed_and_left_unchanged(tmp_path, raysr_command):
    webdataset = pytest.importorskip("webdataset")
    (tmp_path / "theirs").mkdir()
    with webdataset.ShardWriter(str(tmp_path / "theirs/%03d.tar"), maxcount=4, verbose=0) as writer:
        for number in range(10):
            writer.write(
                {"__key__": f"{number}", "png": picture(number), "cls": number % 3, "json": {"a": 1}}
            )
    before = {file: file.read_bytes() for file in (tmp_path / "theirs").iterdir()}
    assert (
        "10 images of 3 classes in 3 shard(s)" in raysr_command("data", "index", "theirs", "--to", "mine").out
    )
    images = ShardedImages([str(tmp_path / "mine")])
    assert all(np.array_equal(images[number], picture(number)) for number in range(10))
    assert images.labels_of(np.arange(10)).tolist() == [number % 3 for number in range(10)]
    assert {file: file.read_bytes() for file in (tmp_path / "theirs").iterdir()} == before


def test_small_images_and_jpegs_keep_their_bytes_and_tiles_keep_16_bits(tmp_path):
    deep = np.random.default_rng(0).integers(0, 2**16, (20, 40, 3), np.uint16)
    files = {
        "small": encoded(picture(1, 39), ".bmp"),
        "lossy": encoded(picture(2, 90), ".jpg"),
        "deep": Encoded(cv2.imencode(".png", deep[..., ::-1])[1].tobytes(), ".PNG"),
    }
    write_set(tmp_path, [Sample(key, file) for key, file in files.items()], tile=20)
    with tarfile.open(tmp_path / "00000.tar") as archive:
        for key in ("small", "lossy"):
            assert archive.extractfile(key + files[key].extension).read() == files[key].content
    images = ShardedImages([str(tmp_path)])
    named = dict(zip(images.names_of(np.arange(4)), map(images.__getitem__, range(4)), strict=True))
    assert np.array_equal(np.hstack([named[f"00000.tar:deep_t00{part}.png"] for part in (1, 2)]), deep)


def test_only_finished_shards_count_and_a_new_index_replaces_the_tables(tmp_path):
    folder = StoredPath(str(tmp_path / "set"))
    for name in "abc":
        write_shard(folder, name, [Sample(name, encoded(picture(ord(name))))])
    write_index(folder, ["a", "b", "c"])
    (tmp_path / "set/index/c.tar.npz").unlink()  # as after a kill
    remove_shard(folder, "a")
    assert written_shards(folder) == {"b"}
    write_index(folder, ["b"])
    assert numbers(pairs(tmp_path / "set"), range(2)) == [ord("b")] * 2
    assert len(list((tmp_path / "set/index").glob("*.images"))) == 1


def test_the_fields_of_pairs_and_classes_can_be_chosen(tmp_path, raysr_command):
    files = {}
    for number in range(4):
        about = json.dumps({"kind": "ab"[number % 2]}).encode()
        files |= {
            f"./{number}.gt.png": png(number),
            f"./{number}.lq.png": png(9, 8),
            f"./{number}.json": about,
        }
    write_tar(tmp_path / "set/deep/0.tar", files)
    assert "several images: gt.png, lq.png" in raysr_command("data", "index", "set", status=2).err
    chosen = ("data", "index", "set", "--image", "gt", "--lr", "lq", "--label")
    assert "has no value 'sort'" in raysr_command(*chosen, "json:sort", status=2).err
    assert "4 pairs at scale 2 of 2 classes" in raysr_command(*chosen, "json:kind").out
    assert pairs(tmp_path / "set").batch(range(4))["lr"][:, 0].unique().tolist() == [9]


def test_the_validation_shards_of_a_published_set_are_not_trained_on(tmp_path, raysr_command):
    for number, name in enumerate(["net-train-0", "net-train-1", "net-validation-0"]):
        write_tar(tmp_path / f"set/{name}.tar", {"a.png": png(number)})
    assert "shards too: net-validation-0.tar" in raysr_command("data", "index", "set", status=2).err
    assert "None matches" in raysr_command("data", "index", "set", "--match", "train", status=2).err
    raysr_command("data", "index", "set", "--match", "*train*")
    assert set(numbers(pairs(tmp_path / "set"), range(9))) == {0, 1}


def test_a_bad_image_is_named_and_a_second_run_reads_only_what_changed(tmp_path, raysr_command):
    write_tar(tmp_path / "set/0.tar", {"a.png": png(1), "b.png": png(2)[:50], "c.txt": b"no image"})
    said = raysr_command("data", "index", "set", status=2).err
    assert "0.tar:b: is truncated" in said and "0.tar:c: has no image" in said and "--skip-bad" in said
    assert not (tmp_path / "set/shards.json").exists()
    read_at = (tmp_path / "set/index/0.tar.npz").stat().st_ino
    raysr_command("data", "index", "set", "--skip-bad")
    write_tar(tmp_path / "set/1.tar", {"d.png": png(4)})
    assert "--overwrite" in raysr_command("data", "index", "set", "--skip-bad", status=2).err
    raysr_command("data", "index", "set", "--skip-bad", "--overwrite")
    assert (tmp_path / "set/index/0.tar.npz").stat().st_ino == read_at
    assert sorted(numbers(pairs(tmp_path / "set"), range(2))) == [1, 4]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda tar: tar[:600],
        lambda tar: tar[:1024],
        lambda tar: tar[:1024] + b"x" + tar[1025:],
        lambda tar: b"",
    ],
    ids=["cut in a file", "cut between files", "a damaged header", "empty"],
)
def test_a_spoilt_shard_is_not_indexed_in_part(tmp_path, raysr_command, spoil):
    write_tar(shard := tmp_path / "set/0.tar", {"a.png": png(1), "b.png": png(2)})
    shard.write_bytes(spoil(shard.read_bytes()))
    assert "0.tar is truncated, damaged" in raysr_command("data", "index", "set", "--skip-bad", status=2).err


@pytest.mark.parametrize(
    ("shards", "said"),
    [
        ({"0.txt": {}}, "there are no .tar files"),
        ({"0.tar.gz": {}}, "compressed shards"),
        ({"0.tar": {"a.png": png(1), "a.cls": b"1", "b.png": png(2)}}, "b has no class"),
        ({"0.tar": {"a.png": png(1), "a.cls": b"1"}, "1.tar": {"b.png": png(2)}}, "those of 1.tar have none"),
        (
            {"0.tar": {"a.png": png(1), "a.lr.png": png(1, 8), "b.png": png(2)}},
            "partners at one scale, or none",
        ),
        ({"0.tar": {"a.png": png(1), "a.lr.png": png(1, 11)}}, "no multiple of its 11x11 partner"),
        ({"0.tar": {"a.png": png(1), "b.png": png(2), "a.cls": b"1"}}, "files of a are not together"),
    ],
)
def test_what_cannot_be_one_set_is_refused(tmp_path, raysr_command, shards, said):
    for name, files in shards.items():
        write_tar(tmp_path / "set" / name, files)
    assert said in raysr_command("data", "index", "set", status=2).err


def test_shards_without_an_index_point_to_the_command_and_are_not_copied(tmp_path, cache):
    write_tar(tmp_path / "set/0.tar", {"a.png": png(1)})
    for location in (tmp_path / "set", (tmp_path / "set").as_uri()):
        with pytest.raises(InputError, match="raysr data index"):
            pairs(location)
    assert not list(cache.rglob("*.tar"))
