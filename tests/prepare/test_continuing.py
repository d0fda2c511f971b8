"""Running `raysr data prepare` again, and what it refuses."""

import shutil
import signal
import sys
import tarfile
from pathlib import Path

import pytest

from raysr.data.prepare.items import Entry
from raysr.records.lock import locked
from raysr.storage.paths import StoredPath
from tests.commands.processes import run
from tests.prepare.piles import column, contents, save, scene, sets_of, write_scenes


@pytest.mark.parametrize("flags", [(), ("--shards", "--shard-size", "40kB")])
def test_a_second_run_reads_only_what_is_new(prepare, monkeypatch, flags):
    write_scenes("pile", range(10))
    prepare("pile", "out", *flags)
    before, read, real = sets_of(), set(), Entry.read
    monkeypatch.setattr(Entry, "read", lambda entry: read.add(entry.name) or real(entry))
    prepare("pile", "out", *flags)
    assert (read, sets_of()) == (set(), before)
    shutil.copy("pile/3.png", "pile/3 again.png")
    Path("pile/broken.png").write_bytes(b"broken")
    prepare("pile", "out", *flags)
    assert read <= {"3.png", "3 again.png", "broken.png"}
    save(scene(10), "pile/broken.png")
    assert "Measured 1 new" in prepare("pile", "out", *flags).out
    assert column("fate")["pile/broken.png"] == "kept"
    assert all(sets_of()[name] == each for name, each in before.items() if name.endswith((".png", ".tar")))


def test_a_file_that_could_not_be_opened_is_tried_again(prepare, monkeypatch):
    write_scenes("pile", range(3))
    real = Entry.read
    with monkeypatch.context() as unmounted:
        unmounted.setattr(
            Entry, "read", lambda entry: Path("gone").read_bytes() if entry.name == "1.png" else real(entry)
        )
        prepare("pile", "out")
    assert column("fate")["pile/1.png"] == "unreadable"
    assert "Measured 1 new" in prepare("pile", "out").out
    assert contents("out/train") == contents("pile")


def in_shards():
    found = {}
    for shard in Path("out/train").glob("*.tar"):
        with tarfile.open(shard) as tar:
            found |= {member.name: tar.extractfile(member).read() for member in tar}
    return found


def test_shards_hold_the_training_set_and_follow_changes(prepare):
    write_scenes("pile", range(20))
    prepare("pile", "out", "--val", "0.2")
    plain, train = sets_of(), contents("out/train")
    prepare("pile", "out", "--val", "0.2", "--shards", "--shard-size", "40kB")
    assert in_shards() == train
    assert len([*Path("out/train").glob("*.tar")]) > 3
    assert not [*Path("out/train").glob("*.png")]
    name, content = train.popitem()
    Path("pile", name).unlink()
    prepare("pile", "out", "--val", "0.2", "--shards", "--shard-size", "40kB", "--overwrite")
    assert in_shards() == train
    Path("pile", name).write_bytes(content)
    prepare("pile", "out", "--val", "0.2")
    assert sets_of() == plain


# On one core the command starts no process, so the kill comes at an exact place.
KILLED = """
import os, signal, sys
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
seen = []
def hook(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith({ending!r}):
        seen.append(1)
        if len(seen) == 2:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(hook)
from raysr.cli import main
main()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="sets the processor affinity")
@pytest.mark.parametrize("ending", [".parquet", ".png", ".tar"])
def test_a_killed_run_goes_on_to_the_same_files(prepare, tmp_path, ending):
    write_scenes("pile", range(20))
    flags = ("--val", "0.3", "--shards", "--shard-size", "40kB")
    prepare("pile", "whole", *flags)
    killer = ("-c", KILLED.format(ending=ending))
    run(
        tmp_path,
        "data",
        "prepare",
        "pile",
        "out",
        *flags,
        "--min-side",
        16,
        launcher=killer,
        status=-signal.SIGKILL,
    )
    assert not Path("out/report.html").exists()
    assert "Measured 20 new" not in prepare("pile", "out", *flags).out
    assert sets_of() == sets_of("whole")
    assert Path("out/files.csv").read_text() == Path("whole/files.csv").read_text()


def test_nothing_is_lost_or_moved_without_overwrite(prepare):
    write_scenes("pile", range(6))
    write_scenes("other", range(6, 9))
    write_scenes("mine/train", [0, 30])
    prepare("pile", "out", "--val", "0.3")
    before = {name: contents(name) for name in ("pile", "other", "mine", "out")}
    for arguments, message in [
        (("pile", "other"), "already has files"),
        (("pile", "mine"), "already has files"),
        (("pile", "pile", "--overwrite"), "would be written to"),
        (("out/train", "out", "--overwrite"), "would be written to"),
        (("other", "out", "--val", "0.3"), "would be deleted"),
        (("pile", "out"), "was split by --val 0.3"),
    ]:
        assert message in prepare(*arguments, status=2).err
    with locked(StoredPath(str(Path("out/.prepare").absolute())), print):
        assert "in use" in prepare("pile", "out", "--val", "0.3", status=2).err
    assert {name: contents(name) for name in before} == before
    assert "train/30.png" in prepare("pile", "mine", "--overwrite").err
    assert Path("mine/train/30.png").exists()
    save(scene(40), "mine/train/6.png")
    assert "6.png already exists" in prepare("pile", "other", "mine", status=2).err
    prepare("other", "out", "--overwrite")
    assert contents("out/train") == contents("other")


def test_an_output_inside_the_source_is_not_read(prepare):
    write_scenes("pile", range(3))
    for _ in range(2):
        prepare("pile", "pile/clean")
    assert len(column("fate", "pile/clean")) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("pile",), "then the output folder"),
        (("pyle", "out"), "Did you mean 'pile'"),
        (("pile", "out", "--val", "5"), "such as 0.05 or 5%"),
        (("pile", "out", "--val", "0.6", "--test", "0.4"), "nothing to train on"),
        (("pile", "out", "--keep", "blured"), "Did you mean 'blurred'"),
        (("pile", "out", "--keep", "poor", "--min-side", "9"), "has no effect"),
        (("pile", "out", "--shard-size", "1GB"), "Add --shards"),
        (("pile", "out", "--shards", "--shard-size", "256"), "such as 256MB"),
        (("pile", "out", "--keep", "tiny", "--val", "0.1", "--split-by", "class"), "is in none"),
        (("pile", "out"), "--keep poor"),
    ],
)
def test_mistakes_exit_with_2(prepare, arguments, message):
    write_scenes("pile", range(2))
    assert message in prepare(*arguments, status=2, small=False).err


def test_the_report_shows_both_sides_of_each_threshold_and_the_copies(prepare, page):
    write_scenes("pile", range(3))
    save(scene(0).resize((60, 60)), "pile/copy.png")
    save(scene(5, side=12), "pile/small.png")
    Path("pile/broken.png").write_bytes(b"broken")
    prepare("pile", "out")
    page.goto(Path("out/report.html").absolute().as_uri())
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert "small.png" in page.inner_text("#tiny ~ h3:has-text('Left out') + .cards")
    assert page.locator("#tiny ~ h3:has-text('Kept') + .cards").first.locator("figure.kept").count() == 3
    assert page.locator(".groups figcaption span[title]").all_inner_texts() == ["0.png", "copy.png"]
    assert "broken.png" in page.inner_text("#unreadable + table")
