"""The cache is its user's alone, and never stands in for an image that has changed."""

import os
import shutil

import pytest

import raysr
from tests.safety.pictures import reading, save_noise

BICUBIC = ("eval", "bicubic", "--scale", 2, "--hr")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYSR_CACHE", str(tmp_path / "cache"))
    save_noise(tmp_path / "held/a.png")
    before = os.umask(0o022)
    yield tmp_path / "cache"
    os.umask(before)


def open_to_others(paths):
    return [path for path in paths if path.stat().st_mode & 0o077]


def test_a_new_cache_is_private(raysr_command, cache):
    raysr_command(*BICUBIC, "held")
    assert list(cache.glob("images/*.pack"))
    assert not open_to_others([cache, *cache.rglob("*")])


def test_copies_of_remote_images_and_stored_scores_are_private(raysr_command, tmp_path, cache):
    save_noise(tmp_path / "bucket/inner/b.png")
    file = reading(tmp_path, {"hr": (tmp_path / "bucket").as_uri()}, {"hr": "held"})
    raysr_command("train", file, "--local", "train.steps=1")
    assert list(cache.glob("remote/*/bucket/inner/b.png")) and list(cache.glob("baselines/*.json"))
    assert not open_to_others([cache, *cache.rglob("*")])


def test_a_cache_that_is_open_is_closed(raysr_command, cache):
    raysr_command(*BICUBIC, "held")
    (cache / "remote").mkdir()
    for path in (cache, *cache.rglob("*")):
        path.chmod(0o755)
    raysr_command(*BICUBIC, "held")
    assert not open_to_others(cache.rglob("*"))
    assert open_to_others([cache]), "it could be /tmp"


def test_clearing_deletes_only_what_raysr_wrote(raysr_command, cache):
    (cache / "images").mkdir(parents=True)
    theirs = [cache / "images/holiday.pack", cache / "images/download.partial"]
    for file in theirs:
        file.write_text("mine")
    raysr_command(*BICUBIC, "held")
    raysr_command("cache", "clear")
    assert sorted(cache.glob("images/*.pa*")) == sorted(theirs)


class Meddler(raysr.Callback):
    def __init__(self, source: str, target: str):
        self.source, self.target = source, target

    def on_validation(self, *arguments):
        shutil.copy(self.source, self.target)


@pytest.mark.parametrize(("source", "status"), [("same.png", 0), ("other.png", 1), ("experiment.yml", 1)])
def test_an_uncached_validation_image_must_not_change(
    raysr_command, tmp_path, cache, monkeypatch, source, status
):
    monkeypatch.setenv("RAYSR_CACHE_GB", "0")
    shutil.copy(tmp_path / "held/a.png", tmp_path / "same.png")
    save_noise(tmp_path / "other.png")
    save_noise(tmp_path / "photos/b.png")
    file = reading(tmp_path, {"hr": "photos"}, {"hr": "held"})
    meddler = f"callbacks.meddler={{type: '{__name__}:Meddler', source: {source}, target: held/a.png}}"
    said = "".join(raysr_command("train", file, "--local", meddler, status=status))
    assert ("held/a.png changed during the run" in said) == bool(status)
