import shutil

import pytest

from raysr.data.shards.window import stop_loading


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty one, since equal shards share their blocks wherever they lie."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAYSR_CACHE", str(tmp_path / "cache"))
    yield tmp_path / "cache"
    stop_loading()


@pytest.fixture
def empty_the_cache(cache):
    def empty():
        stop_loading()
        shutil.rmtree(cache, ignore_errors=True)

    return empty
