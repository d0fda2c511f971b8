"""The order of streamed samples, what is fetched and kept for them, and what happens when that fails."""

import errno
import os
import pickle
import shutil
import threading
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
import torch

from raysr.data.images.resize import shrink_pixels
from raysr.data.shards import blocks
from raysr.data.shards.images import ShardedImages
from raysr.data.shards.index import Shard
from raysr.data.shards.order import StreamOrder
from raysr.data.shards.writing import Sample
from raysr.data.stream import BatchStream
from raysr.errors import InputError, RunError
from raysr.storage.cache_budget import entries
from raysr.storage.paths import StoredPath
from raysr.system.cores import usable_cores
from tests.commands.processes import wait_until
from tests.shards.sets import encoded, numbered, numbers, pairs, picture, write_set


def order_of(counts, batch_size, per_block=3, crops=1):
    about = {"name": "", "size": 0, "digest": "", "shortest_side": 1, "tiles": 0, "deep": False}
    shards = [Shard(images=count, per_block=per_block, pixels=count * crops, **about) for count in counts]
    return StreamOrder(shards, batch_size, patch=1)


@pytest.fixture
def reads(monkeypatch):
    """The name and size of each range that is read."""
    seen, read_range = [], StoredPath.read_range

    def noting(file, start, size):
        seen.append((file.name, size))
        return read_range(file, start, size)

    monkeypatch.setattr(StoredPath, "read_range", noting)
    return seen


@pytest.mark.parametrize("batch_size", [1, 6, 16, 67, 96, 1024])
def test_each_epoch_gives_every_image_its_crops_in_a_fresh_order(batch_size):
    order = order_of([batch_size * 3 + 1, batch_size * 2 - 1, batch_size], batch_size, crops=2)
    epochs = np.reshape(order.indices(0, range(2 * order.epoch), "order"), (2, -1)).tolist()
    assert all(Counter(epoch) == dict.fromkeys(range(6 * batch_size), 2) for epoch in epochs)
    assert epochs[0] != epochs[1] and epochs[0] != order.indices(1, range(order.epoch), "order")
    assert order_of([5, 2], 16).indices(0, range(7, 14), "order").count(3) == 1


def test_the_order_that_stored_runs_continue_with_is_fixed():
    drawn = order_of([50, 70, 31], 4, crops=3).indices(7, range(450, 458), "order")
    assert drawn == [46, 49, 51, 107, 72, 137, 42, 109]


@pytest.mark.parametrize(("batch_size", "ranks"), [(16, 2), (16, 16), (96, 6), (512, 64), (512, 128)])
def test_ranks_fetch_different_blocks_and_each_holds_few_at_once(batch_size, ranks):
    order = order_of([999] * 24, batch_size, crops=2)
    drawn = np.reshape(
        order.indices(0, range(order.epoch // batch_size * batch_size), "order"), (-1, batch_size)
    )
    shares = np.split(drawn // 3, ranks, axis=1)
    assert sum(len(np.unique(share)) for share in shares) < 1.03 * 999 * 24 / 3
    steps = np.repeat(np.arange(len(drawn)), batch_size)
    block = drawn.ravel() // 3
    first, last = np.full(block.max() + 1, len(drawn)), np.zeros(block.max() + 1, int)
    np.minimum.at(first, block, steps)
    np.maximum.at(last, block, steps)
    middle = len(drawn) // 2
    # A block at which two lanes meet is needed at both ends of the epoch.
    assert ((first <= middle) & (middle <= last)).sum() <= 2 * order.lanes


def test_crops_and_their_lr_images_are_those_of_the_sources(tmp_path):
    source = pairs(numbered(tmp_path / "set", 20, side=32))
    batch = source.batch(range(len(source)))
    assert Counter(batch["hr"][:, 0, 0, 0].tolist()) == dict.fromkeys(range(20), 4)
    for hr, lr in zip(*(batch[key].permute(0, 2, 3, 1).numpy() for key in ("hr", "lr")), strict=True):
        number, top, left = hr[0, 0].tolist()
        whole = picture(number, 32)
        assert np.array_equal(hr, whole[top : top + 16, left : left + 16])
        assert np.array_equal(lr, shrink_pixels(whole, 2)[top // 2 : top // 2 + 8, left // 2 : left // 2 + 8])
    named = [name.partition(":")[2] for name in source.sample_names(range(5))]
    assert named == [f"p{number}.png" for number in numbers(source, range(5))]


def test_tiled_pairs_stay_aligned_and_several_folders_make_one_set(tmp_path):
    for number in (1, 2):
        whole = picture(number, 101, 152)
        sample = Sample("a", encoded(whole), encoded(whole[:99:3, :150:3]))
        write_set(tmp_path / str(number), [sample], tile=40)
    source = pairs([tmp_path / "1", tmp_path / "2"], scale=3, patch=36, detail=3)
    batch = source.batch(range(40))
    assert torch.equal(batch["lr"], batch["hr"][..., ::3, ::3]) and source.origin == "given"
    assert batch["hr"][:, 0].unique().tolist() == [1, 2]
    with pytest.raises(InputError, match="holds pairs at scale 3, and this run needs pairs at scale 2"):
        pairs(tmp_path / "1")
    assert pairs(tmp_path / "1", find_lr=False).origin == "bicubic"


def test_samples_do_not_depend_on_the_cache_the_ranks_or_the_loaders(tmp_path, monkeypatch, empty_the_cache):
    folder = numbered(tmp_path / "set", 100, side=24, per_shard=40)
    expected = pairs(folder).batch(range(80, 320))["hr"]
    empty_the_cache()
    monkeypatch.setenv("RAYSR_CACHE_GB", "0")
    assert torch.equal(pickle.loads(pickle.dumps(pairs(folder))).batch(range(80, 320))["hr"], expected)
    assert not entries()
    monkeypatch.setenv("RAYSR_CACHE_GB", "0.00005")
    for rank, loaders in ((0, 0), (1, 2)):
        (source := pairs(folder.as_uri())).batch(range(4))  # so that threads are at work when loaders fork
        place = {"rank": rank, "world_size": 2, "position": 80, "loaders": loaders}
        with closing(BatchStream(source, batch_size=4, **place)) as stream:
            got = torch.stack([next(stream)[0]["hr"] for _ in range(60)])
        assert torch.equal(got, expected.reshape(60, 2, 2, 3, 16, 16)[:, rank] / 255)


def test_an_epoch_decodes_each_image_once_and_ahead_within_the_limit(tmp_path, monkeypatch, reads):
    folder, decoded, read_image = (
        numbered(tmp_path / "set", 200, side=48, per_shard=64),
        [],
        blocks.read_image,
    )
    monkeypatch.setattr(blocks, "read_image", lambda *a, **k: decoded.append(1) or read_image(*a, **k))
    monkeypatch.setenv("RAYSR_CACHE_GB", str((limit := 200 * 48 * 48 * 3 // 5) / 1e9))
    source, drawn, sizes = pairs(folder, batch_size=2), set(), []
    assert not reads and len(source) == 200 * 9
    for start in range(0, len(source), 2):
        drawn.update(numbers(source, range(start, start + 2)))
        if start == 36:
            wait_until(lambda: len(decoded) > len(drawn) + 1)
        if start % 40 == 0:
            sizes.append(sum({each.path.stem: each.size for each in entries()}.values()))
    assert len(drawn) == 200 <= len(decoded) <= 1.2 * 200 and limit / 2 < max(sizes) <= limit
    fetched = sum(size for name, size in reads if name.endswith(".tar"))
    assert fetched <= 1.2 * sum(file.stat().st_size for file in folder.glob("*.tar"))


def test_a_set_that_fits_the_cache_is_fetched_once_and_a_damaged_block_again(tmp_path, reads):
    folder = numbered(tmp_path / "set", 30)
    first = numbers(pairs(folder), range(30))
    reads.clear()
    assert sorted(numbers(pairs(folder, seed=1), range(30))) == list(range(30)) and not reads
    (block := entries()[0].path).unlink()
    block.write_bytes(b"half")
    assert numbers(pairs(folder), range(30)) == first and reads


def test_loading_threads_leave_the_cores_to_training(tmp_path):
    torch.set_num_threads(2)
    images = ShardedImages([str(numbered(tmp_path / "set", 1))])
    threads = images.derive("threads", lambda pixels: np.full_like(pixels, torch.get_num_threads()))
    assert (threads[0].max(), torch.get_num_threads()) == (1, 2)


def test_many_blocks_are_fetched_at_once_and_few_decoded(tmp_path, monkeypatch):
    images = ShardedImages([str(numbered(tmp_path / "set", 24))]).by_class()  # cached ones can share a lock
    together, read_range, decoding = threading.Barrier(24, timeout=60), StoredPath.read_range, set()

    def waiting_for_all(file, start, size):
        together.wait()
        return read_range(file, start, size)

    monkeypatch.setattr(StoredPath, "read_range", waiting_for_all)
    images.derive("noted", lambda pixels: decoding.add(threading.get_ident()) or pixels).fetch(range(24))
    assert 1 <= len(decoding) <= min(usable_cores(), 16)


def test_a_cache_on_a_disk_whose_quota_is_used_up_stops_nothing(tmp_path, monkeypatch, caplog):
    source = pairs(numbered(tmp_path / "set", 8))

    def over_quota(descriptor):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(os, "fsync", over_quota)
    assert sorted(numbers(source, range(8))) == list(range(8))
    assert "The cache has no room" in caplog.text and "trying again" not in caplog.text


def flip_a_bit(file, offset):
    content = bytearray(file.read_bytes())
    content[offset] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    ("spoil", "said", "at_opening"),
    [
        (lambda folder: flip_a_bit(folder / "00010.tar", 560), "00010.tar is damaged", None),
        (lambda folder: flip_a_bit(next(folder.glob("index/*.images")), 9), r"\.images is damaged", None),
        (
            lambda folder: shutil.copy(folder / "00000.tar", folder / "00010.tar"),
            "00010.tar is damaged",
            None,
        ),
        (
            lambda folder: (folder / "00010.tar").write_bytes(b"x"),
            "00010.tar is damaged",
            "size of 00010.tar",
        ),
        (
            lambda folder: (folder / "00010.tar").unlink(),
            "00010.tar is missing",
            r"lacks the shard\(s\) 00010",
        ),
    ],
)
@pytest.mark.parametrize("form", [str, lambda folder: folder.as_uri()], ids=["local", "remote"])
def test_a_shard_that_is_damaged_changed_or_gone_is_named(tmp_path, spoil, said, at_opening, form):
    source = pairs(form(folder := numbered(tmp_path / "set", 20)))
    spoil(folder)
    with pytest.raises(RunError, match=said):
        source.batch(range(20))
    if at_opening:
        with pytest.raises(InputError, match=at_opening):
            pairs(form(folder))


@pytest.mark.parametrize(("text", "said"), [("{", "is damaged"), ('{"format": 99}', "Upgrade raysr")])
def test_an_index_that_cannot_be_read_is_named(tmp_path, text, said):
    (numbered(tmp_path / "set", 1) / "shards.json").write_text(text)
    with pytest.raises(InputError, match=f"shards.json .*{said}"):
        pairs(tmp_path / "set")


def test_an_outage_and_a_garbled_answer_are_retried_and_change_nothing(
    tmp_path, monkeypatch, empty_the_cache, caplog
):
    folder, read_range = numbered(tmp_path / "set", 20), StoredPath.read_range
    expected, garbled = numbers(pairs(folder), range(20)), set()
    empty_the_cache()

    def unreliable(file, start, size):
        if "trying again" not in caplog.text and file.name == "00010.tar":
            raise OSError(f"{file} cannot be reached")
        if (file, start) not in garbled:
            garbled.add((file, start))
            return bytes(size)
        return read_range(file, start, size)

    monkeypatch.setattr(StoredPath, "read_range", unreliable)
    assert numbers(pairs(folder), range(20)) == expected
    assert "00010.tar cannot be reached" in caplog.text


def test_images_under_the_patch_are_refused_or_else_never_drawn(tmp_path, caplog):
    samples = [Sample(f"{n}", encoded(picture(n, 16 if n % 5 == 0 else 8))) for n in range(128)]
    folder = write_set(tmp_path / "set", samples, per_shard=64)
    with pytest.raises(InputError, match=r"102 of the 128 images .* smaller than the 16x16 .*skip_bad"):
        pairs(folder)
    assert set(numbers(pairs(folder, skip_bad=True, detail=2), range(512))) == set(range(0, 128, 5))
    assert "Others are drawn in their place" in caplog.text
    with pytest.raises(InputError, match="128 of the 128"):
        pairs(folder, patch=18, skip_bad=True)


def test_keys_of_plain_folders_are_not_ignored(tmp_path):
    folder = numbered(tmp_path / "set", 2)
    for keys, said in [
        ({"extensions": ["png"]}, "extensions: is for plain folders"),
        ({"list": "a.txt"}, "list: is for plain folders"),
        ({"lr": "builtin:photos/val"}, "lr: `hr` is shards"),
        ({"lr": folder}, "holds no LR images"),
    ]:
        with pytest.raises(InputError, match=said):
            pairs(folder, **keys)
    with pytest.raises(InputError, match="all shards or all plain"):
        pairs([folder, "builtin:photos/val"])
