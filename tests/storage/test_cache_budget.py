"""One limit over decoded images, remote copies and shards, shared by processes."""

import multiprocessing
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from raysr.data.images.cache import list_cache
from raysr.data.imageset import open_images
from raysr.storage import cache_budget
from raysr.storage.cache_budget import add, entries, fetch_and_hold, room, shards_folder
from raysr.storage.mirror import list_mirrors, local_copy

SET_BYTES = 4 * 100 * 100 * 3
HOLDER = "import sys; from raysr.storage.mirror import local_copy; print(local_copy(sys.argv[1])); input()"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """It holds three sets and a half."""
    monkeypatch.setenv("RAYSR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("RAYSR_CACHE_GB", str(3.5 * SET_BYTES / 1e9))
    monkeypatch.setattr(cache_budget, "_SPARE_DISK_BYTES", 0)


def folder(tmp_path, name):
    if not (tmp_path / name).exists():
        (tmp_path / name).mkdir()
        for index in range(4):
            pixels = np.random.default_rng([index, *name.encode()]).integers(0, 256, (100, 100, 3), np.uint8)
            Image.fromarray(pixels).save(tmp_path / name / f"{index}.bmp")
    return tmp_path / name


def cached():
    return {entry.label.rpartition("/")[2].removesuffix(" (RGB)"): entry.stored for entry in list_cache()}


def age():
    """Makes every entry a second older, since the clock of files is coarse."""
    for entry in entries():
        os.utime(entry.path, ns=(entry.used - 10**9,) * 2)


def shard(number, size=SET_BYTES):
    path = shards_folder() / f"{number:02x}{'0' * 30}.tar"
    return fetch_and_hold(path, lambda: bytes([number]) * size)


def test_the_least_recently_used_set_makes_room_and_no_other(tmp_path):
    for name in ("a", "b", "c", "a", "d"):
        open_images(folder(tmp_path, name))
        age()
    assert cached() == {"a": 4, "c": 4, "d": 4}


def test_sets_in_use_stay_and_one_that_lacked_room_gets_it_once_they_are_closed(tmp_path):
    in_use = [open_images(folder(tmp_path, name))[0] for name in "ab"] + [shard(1)]
    open_images(folder(tmp_path, "c"))
    assert cached() == {"a": 4, "b": 4, "c": 1}
    in_use.pop().close()
    in_use.clear()
    shutil.rmtree(tmp_path / "a")
    open_images(tmp_path / "c")
    assert cached() == {"b": 4, "c": 4}


def test_a_copy_stays_while_its_process_lives_and_goes_once_that_is_killed(tmp_path):
    source = folder(tmp_path, "bucket").as_uri()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-u", "-c", HOLDER, source], **pipes) as holder:
        copy = holder.stdout.readline().strip()
        for number in range(5):
            shard(number).close()
        assert len(os.listdir(copy)) == 4 and len(entries(shards_folder())) == 3  # noqa: PTH208
        assert room() == 3.5 * SET_BYTES
        holder.kill()
    held = [shard(number) for number in range(5, 8)]
    assert not list_mirrors() and not os.path.exists(copy)  # noqa: PTH110
    assert room() == SET_BYTES // 2 and all(not file.close() for file in held)


def test_a_copy_evicts_decoded_images_and_may_be_larger_than_the_limit(tmp_path, monkeypatch):
    open_images(folder(tmp_path, "a"))
    monkeypatch.setenv("RAYSR_CACHE_GB", str(SET_BYTES / 2e9))
    assert len(open_images(local_copy(folder(tmp_path, "bucket").as_uri()))) == 4
    assert cached() == {"bucket": 1}


def test_a_copy_in_use_takes_no_room_from_its_decoded_images(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYSR_CACHE_GB", str(1.5 * SET_BYTES / 1e9))
    source = folder(tmp_path, "bucket").as_uri()
    open_images(local_copy(source))
    assert cached() == {"bucket": 4}
    (tmp_path / "bucket/notes.txt").write_text("new")
    local_copy(source)
    assert cached() == {"bucket": 4}


def test_the_users_own_files_are_never_evicted(tmp_path):
    theirs = [
        tmp_path / "cache" / name for name in ("shards/000.tar", "images/a.pack", "remote/photos/a.png")
    ]
    for file in theirs:
        file.parent.mkdir(parents=True)
        file.write_bytes(bytes(4 * SET_BYTES))
    shard(1, 3 * SET_BYTES).close()
    assert shard(3, 4 * SET_BYTES) == bytes([3]) * 4 * SET_BYTES, "what cannot fit is not added"
    shard(2).close()
    assert all(file.exists() for file in theirs) and [entry.size for entry in entries()] == [SET_BYTES]


def test_small_files_stay_within_the_limit_and_are_seldom_counted(monkeypatch):
    counts, sizes = [], []
    monkeypatch.setattr(cache_budget, "entries", lambda: counts.append(1) or entries())
    for number in range(250):
        shard(number, 2000).close()
        sizes.append(sum(file.stat().st_size for file in shards_folder().iterdir()))
    assert 3.4 * SET_BYTES < max(sizes) <= 3.5 * SET_BYTES and len(counts) <= 250 / 4


def test_a_failed_fetch_leaves_nothing():
    with pytest.raises(ZeroDivisionError):
        add(shards_folder() / f"{'0' * 32}.tar", 10, lambda file: file.write(b"half") / 0)
    assert not entries()


def read_shards(seed):
    for number in np.random.default_rng(seed).integers(0, 8, 60).tolist():
        with shard(number) as file:
            assert file.read() == bytes([number]) * SET_BYTES
            assert os.fstat(file.fileno()).st_nlink == 1, "it was evicted while it was held"
            with cache_budget._locked():  # or a file that is being renamed could be counted twice
                assert len({entry.path.stem for entry in entries()}) <= 3


def test_processes_that_evict_each_others_files_read_whole_ones_within_the_limit():
    processes = [multiprocessing.get_context("fork").Process(target=read_shards, args=[n]) for n in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 3


def test_the_commands_cover_shards(raysr_command):
    shard(1, 100_000).close()
    with shard(2, 200_000):
        assert "0.3 MB  2 files of shards" in raysr_command("cache", "list")[0]
        assert "Freed 0.1 MB" in raysr_command("cache", "clear")[0]
