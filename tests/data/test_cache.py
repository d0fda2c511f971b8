import errno
import functools
import json
import multiprocessing
import os
import pickle
import re
import shutil
import threading

import numpy as np
import pytest
from filelock import FileLock

from raysr.data import imageset
from raysr.data.images import cache
from raysr.data.images.cache import cache_folder, clear_cache, list_cache
from raysr.data.imageset import open_images
from raysr.errors import InputError, RunError
from raysr.system import heartbeat, long_tasks


@pytest.fixture
def originals(write):
    return [write(f"set/{index}.png", (20 + index, 31)) for index in range(4)]


@pytest.fixture
def decoded(tmp_path, monkeypatch):
    """A function that gives the names decoded so far, by this process and its forks."""
    log, read = tmp_path / "decoded.txt", imageset.read_image
    log.touch()

    def logged(path, channels):
        with log.open("a") as file:
            print(path.name, file=file)
        return read(path, channels)

    monkeypatch.setattr(imageset, "read_image", logged)
    return lambda: log.read_text().split()


def same(images, originals):
    return all(np.array_equal(a, b) for a, b in zip(images, originals, strict=True))


def test_images_are_decoded_once(tmp_path, originals, decoded):
    for _ in range(2):
        images = open_images(tmp_path / "set")
        assert same(images, originals)
    assert len(decoded()) == 4
    assert images.sizes.tolist() == [[20 + index, 31] for index in range(4)]
    assert not images[0].flags.writeable


def test_processes_that_start_together_share_one_build(tmp_path, originals, decoded):
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=open_images, args=[tmp_path / "set"]) for _ in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 3
    assert len(decoded()) == 4


def test_a_changed_file_is_noticed_even_with_its_old_size_and_time(tmp_path, write):
    first = write("set/a.bmp")
    before, status = open_images(tmp_path / "set"), (tmp_path / "set/a.bmp").stat()
    second = write("set/a.bmp")
    os.utime(tmp_path / "set/a.bmp", ns=(status.st_atime_ns, status.st_mtime_ns))
    while (tmp_path / "set/a.bmp").stat().st_ctime_ns == status.st_ctime_ns:  # a coarse clock
        (tmp_path / "set/a.bmp").chmod(status.st_mode)
    assert same(open_images(tmp_path / "set"), [second])
    assert same(before, [first])
    assert len(list_cache()) == 1


def flipped(calls, pixels):
    calls.append(len(pixels))
    return pixels[::-1]


@pytest.mark.parametrize("limit", ["1", "6e-6", "0"])
def test_only_new_and_changed_images_are_decoded_and_derived(
    tmp_path, originals, write, decoded, monkeypatch, limit
):
    monkeypatch.setenv("RAYSR_CACHE_GB", limit)
    calls = []
    (tmp_path / "set/bad.png").touch()
    open_images(tmp_path / "set", skip_bad=True).derive("flipped", functools.partial(flipped, calls))
    added, changed = write("set/0a.png", (7, 9)), write("set/2.png", (8, 9))
    (tmp_path / "set/1.png").unlink()
    before = len(decoded())
    calls.clear()

    images = open_images(tmp_path / "set", skip_bad=True)
    assert sorted(decoded()[before:]) == ["0a.png", "2.png"]
    derived = images.derive("flipped", functools.partial(flipped, calls))
    assert sorted(calls) == [7, 8]
    expected = [originals[0], added, changed, originals[3]]
    assert same(images, expected) and same(derived, [pixels[::-1] for pixels in expected])
    digests = images.digests
    clear_cache()
    assert open_images(tmp_path / "set", skip_bad=True).digests == digests


def test_a_failed_update_keeps_the_earlier_entry(tmp_path, originals, write, decoded, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.EIO, "Input/output error")

    open_images(tmp_path / "set")
    write("set/4.png")
    with monkeypatch.context() as patch, pytest.raises(RunError):
        patch.setattr("PIL.Image.open", fail)
        open_images(tmp_path / "set")
    assert len(open_images(tmp_path / "set")) == 5
    assert decoded()[4:] == ["4.png", "4.png"]


def test_a_disk_too_small_for_two_copies_gets_a_whole_new_entry(tmp_path, originals, write, monkeypatch):
    open_images(tmp_path / "set")
    usage = shutil.disk_usage(tmp_path)._replace(free=list_cache()[0].size)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    added = write("set/4.png", (4, 4))
    assert same(open_images(tmp_path / "set"), [*originals, added])
    assert list_cache()[0].stored == 5


def test_an_entry_without_keys_as_the_first_release_wrote_it_is_replaced(tmp_path, originals, write):
    open_images(tmp_path / "set")
    path = list_cache()[0].path
    content = path.read_bytes()
    start = len(content) - 8 - int.from_bytes(content[-8:])
    trailer = json.loads(content[start:-8])
    del trailer["keys"]
    text = json.dumps(trailer).encode()
    path.write_bytes(content[:start] + text + len(text).to_bytes(8))
    assert same(open_images(tmp_path / "set"), originals)
    assert [entry.images for entry in list_cache()] == [4]
    added = write("set/4.png")
    assert same(open_images(tmp_path / "set"), [*originals, added])


def test_a_long_build_logs_its_progress_and_feeds_the_watchdog(tmp_path, originals, monkeypatch, caplog):
    caplog.set_level("INFO")
    open_images(tmp_path / "set")
    assert not caplog.messages  # a quick one is silent
    clear_cache()
    monkeypatch.setattr(long_tasks, "FIRST_NOTE_SECONDS", 0)
    monkeypatch.setattr(long_tasks, "SECONDS_BETWEEN_NOTES", 0)
    beats = []
    monkeypatch.setattr(long_tasks, "beat", lambda: beats.append(1))
    open_images((tmp_path / "set").as_uri()).derive("copied", np.copy)
    assert len(beats) == 4 * 4
    for task in (r"Fetching .*set: 4 of 4", "Listing .*set: 4 so far", r"\(RGB\): 3 of 4", "copied: 4 of 4"):
        assert re.search(task, caplog.text)


@pytest.mark.parametrize("working", [True, False])
def test_waiting_for_a_lock_is_progress_only_while_its_holder_works(tmp_path, monkeypatch, working):
    monkeypatch.setattr(long_tasks, "FIRST_NOTE_SECONDS", 0.02)
    monkeypatch.setattr(long_tasks, "SIGN_SECONDS", 0.01)
    waits, beaten = threading.Semaphore(0), threading.Event()
    monkeypatch.setattr(long_tasks.log, "info", lambda _: waits.release())
    monkeypatch.setattr(long_tasks, "beat", beaten.set)

    def wait():
        with long_tasks.holding_lock(tmp_path / "lock", "working"):
            pass

    waiter = threading.Thread(target=wait)
    if working:
        with long_tasks.holding_lock(tmp_path / "lock", "working"):
            waiter.start()
            while not beaten.wait(0.01):
                heartbeat.beat()
    else:
        with FileLock(tmp_path / "lock"):  # as a frozen process holds it
            waiter.start()
            for _ in range(5):
                waits.acquire()
    waiter.join()
    assert beaten.is_set() == working


def test_a_new_version_rebuilds(tmp_path, originals, decoded, monkeypatch):
    open_images(tmp_path / "set")
    monkeypatch.setattr(cache, "VERSION", cache.VERSION + 1)
    open_images(tmp_path / "set")
    assert len(decoded()) == 8


@pytest.mark.parametrize("kept", [0, 3, 1000, -1])
def test_a_damaged_entry_and_a_killed_build_are_replaced(tmp_path, originals, kept):
    open_images(tmp_path / "set")
    (entry,) = list_cache()
    entry.path.write_bytes(entry.path.read_bytes()[:kept])
    (cache_folder() / f"{'0' * 32}-1.partial").write_bytes(b"half")
    assert list_cache()[0].label == "(damaged)"
    assert same(open_images(tmp_path / "set"), originals)
    assert not list(cache_folder().glob("*.partial"))


@pytest.mark.parametrize(("limit", "stored"), [("0", 0), ("6e-6", 2)])
def test_beyond_the_limit_images_come_on_demand(tmp_path, originals, monkeypatch, caplog, limit, stored):
    monkeypatch.setenv("RAYSR_CACHE_GB", limit)
    assert same(open_images(tmp_path / "set"), originals)
    assert [(entry.images, entry.stored) for entry in list_cache()] == [(4, stored)]
    assert "RAYSR_CACHE_GB" in caplog.text
    monkeypatch.setenv("RAYSR_CACHE_GB", "1")
    open_images(tmp_path / "set")
    assert list_cache()[0].stored == 4


def test_clearing_spares_open_sets_and_other_files(tmp_path, originals):
    assert (list_cache(), clear_cache()) == ([], 0)
    images = open_images(tmp_path / "set")
    (cache_folder() / "mine.txt").touch()
    size = list_cache()[0].size
    assert (clear_cache(), list_cache()) == (size, [])
    assert same(images, originals)
    assert (cache_folder() / "mine.txt").exists()


def test_selections_and_derived_sets_pickle_without_their_pixels(tmp_path, write):
    originals = [write(f"set/{index}.png", (64, 64)) for index in range(3)]
    images = open_images(tmp_path / "set")
    images = images.select([images.files[2], images.files[0]])
    pickled = pickle.dumps(images.derive("upside down", functools.partial(np.flip, axis=0)))
    assert len(pickled) < originals[0].nbytes
    assert same(pickle.loads(pickled), [originals[2][::-1], originals[0][::-1]])


def test_bad_files_come_in_one_message_or_are_skipped(tmp_path, originals, caplog):
    (tmp_path / "set/00.png").touch()
    for _ in ("cold", "warm"):
        with pytest.raises(InputError, match=r"(?s)2 files.*/0\.png: is 31x20.*/00\.png: is empty.*skip_bad"):
            open_images(tmp_path / "set", min_size=21)
    assert same(open_images(tmp_path / "set", min_size=21, skip_bad=True), originals[1:])
    assert "00.png: is empty" in caplog.text
    with pytest.raises(InputError, match="leaves no image"):
        open_images(tmp_path / "set", min_size=99, skip_bad=True)


def test_failing_storage_is_not_remembered_as_a_bad_image(tmp_path, originals, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr("PIL.Image.open", fail)
        with pytest.raises(RunError, match=r"Input/output error.*0\.png"):
            open_images(tmp_path / "set", skip_bad=True)
    assert {path.name for path in cache_folder().iterdir()} <= {"lock", "lock.busy"}
    assert same(open_images(tmp_path / "set"), originals)


@pytest.mark.parametrize(("variable", "value"), [("RAYSR_CACHE_GB", "lots"), ("RAYSR_CACHE", "{}/set/0.png")])
def test_wrong_settings_are_named(tmp_path, originals, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value.format(tmp_path))
    with pytest.raises(InputError, match=variable):
        open_images(tmp_path / "set")


def test_a_changed_folder_is_cached_again_where_a_mapped_file_cannot_be_touched(
    tmp_path, originals, write, monkeypatch
):
    """As on Windows."""
    before = open_images(tmp_path / "set")
    (mapped,) = cache_folder().glob("*.pack")
    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):

            def refusing(*paths, action=getattr(os, name), **options):  # noqa: B008
                if str(mapped) in map(str, paths):
                    raise PermissionError(errno.EACCES, "in use")
                return action(*paths, **options)

            patch.setattr(os, name, refusing)
        originals.append(write("set/4.png", (9, 9)))
        assert same(open_images(tmp_path / "set"), originals) and same(before, originals[:4])
    originals.append(write("set/5.png", (9, 9)))
    assert same(open_images(tmp_path / "set"), originals)
    assert [entry.images for entry in list_cache()] == [6]
