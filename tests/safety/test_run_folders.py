"""A run neither overwrites nor deletes a file of the user's, and a dead one is shown as dead."""

import errno
import json
import os

import filelock
import pytest

from tests.harness import write_experiment
from tests.parts import TINY

BRIEF = TINY | {"train": {"steps": 2, "batch_size": 2}}
SWEEP = {"tune": {"space": {"optimizers.generator.lr": {"grid": [1e-3, 1e-4]}}}}
STAGES = {"stages": {"first": {}, "second": {}}}


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text('{"mine": 1}')


@pytest.mark.parametrize("scheme", ["", "file://"], ids=["local", "remote"])
@pytest.mark.parametrize(
    ("command", "keys", "name"),
    [
        (["train", "--local"], {}, "report.html"),
        (["train", "--local"], {}, "experiment.yml"),
        (["train", "--local"], {}, "settings.json"),
        (["train", "--local"], {}, "logs/server.log"),
        (["train", "--local"], {}, "downloads/film.mkv.partial"),
        (["tune", "--address", "127.0.0.1:1"], SWEEP, "report.html"),
        (["train", "--local"], STAGES, "report.html"),
        (["train", "--local"], STAGES, "second/report.html"),
        (["check"], {}, "report.html"),
        (["check"], STAGES, "report.html"),
    ],
)
def test_a_new_run_is_refused_in_a_folder_with_other_files(
    tmp_path, raysr_command, command, keys, name, scheme
):
    file = write_experiment(tmp_path, BRIEF | keys | {"output": f"{scheme}{tmp_path}/runs"})
    put(tmp_path / "runs/tiny", name)
    before = files(tmp_path / "runs")
    said = raysr_command(*command, file, status=2).err
    assert f"overwrite: {name.removeprefix('second/').partition('/')[0]}." in " ".join(said.split())
    assert files(tmp_path / "runs") == before


@pytest.mark.parametrize("keys", [{}, STAGES], ids=["single", "stages"])
def test_a_run_that_was_killed_before_its_first_record_starts_again(
    tmp_path, raysr_command, monkeypatch, keys
):
    file, replace = write_experiment(tmp_path, BRIEF | keys), os.replace
    folder = tmp_path / "runs/tiny" / ("first" if keys else "")

    def die_at_the_record(source, target):
        if os.path.split(target)[1] == "result.json":
            os.link(source, folder / f".{'0' * 32}.partial")
            raise SystemExit(137)
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", die_at_the_record)
        raysr_command("train", file, "--local", status=137)
    assert (folder / "experiment.yml").is_file() and not (folder / "result.json").exists()
    raysr_command("train", file, "--local")
    assert json.loads((folder / "result.json").read_text())["status"] == "finished"
    assert not list(folder.rglob("*.partial"))


def test_a_continued_run_keeps_the_partial_files_of_other_programs(tmp_path, raysr_command):
    file = write_experiment(tmp_path, BRIEF)
    raysr_command("train", file, "--local")
    names = ("notes.partial", ".rsync.partial", "t001/film.mkv.partial")
    put(tmp_path / "runs/tiny", *names)
    raysr_command("train", file, "--local", "train.steps=3", "--accept-changes")
    assert all((tmp_path / "runs/tiny" / name).is_file() for name in names)


def test_clearing_the_cache_keeps_folders_that_are_not_its_copies(tmp_path, raysr_command, monkeypatch):
    monkeypatch.setenv("RAYSR_CACHE", str(tmp_path))
    put(tmp_path, "remote/thesis/draft.tex")
    raysr_command("cache", "clear")
    assert (tmp_path / "remote/thesis/draft.tex").is_file()


@pytest.mark.parametrize("keys", [{}, STAGES], ids=["single", "stages"])
def test_a_read_only_disk_shows_whether_a_run_lives(tmp_path, raysr_command, monkeypatch, keys):
    raysr_command("train", write_experiment(tmp_path, BRIEF | keys), "--local")
    record = tmp_path / "runs/tiny" / ("second" if keys else "") / "result.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"status": "running"}))
    lock, open_file = filelock.FileLock(tmp_path / "runs/tiny/.lock").acquire().lock, os.open

    def read_only(path, flags, *others, **named):  # permissions would not stop root
        if flags & (os.O_WRONLY | os.O_RDWR) and str(path).startswith(str(tmp_path)):
            raise OSError(errno.EROFS, "Read-only file system")
        return open_file(path, flags, *others, **named)

    def status():
        return json.loads(raysr_command("status", "runs/tiny", "--json").out)["status"]

    monkeypatch.setattr(os, "open", read_only)
    assert status() == "running"
    lock.release()
    assert status() == "died"
    (tmp_path / "runs/tiny/.lock").unlink(missing_ok=True)
    assert status() == "died"
