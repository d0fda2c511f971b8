"""Shared fixtures, and the order of the tests. pytest-xdist's controller reads this, so imports are lazy."""

import contextlib
import gc
import os
import shutil
import sqlite3
import sys
from pathlib import Path

import pytest

# Before torch is imported, here or in any process that a test starts. The tests' tensors are tiny.
os.environ["OMP_NUM_THREADS"] = "1"
# The workers of a Ray that the tests start import `tests.parts`, as a cluster imports installed code.
os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parents[1])

SHARED = Path(__file__).resolve().parents[2] / "shared"
_ray_connection = contextlib.ExitStack()


@pytest.fixture(scope="session")
def shared():
    """The folder of benchmark images and BasicSR's reference values, beside the checkout."""
    if not (SHARED / "reference").is_dir():
        pytest.skip("the reference data (../shared) is not on this machine")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def private_cache_and_state(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAYSR_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def shared_ray():
    """One embedded Ray, connected to this process, for all the tests that kill none of its own processes.

    Those tests run one after another, and Ray ends after the last. So name this fixture as an argument or
    in `usefixtures`, where it can be seen before they run.
    """
    from raysr.launch.backends.cluster import session

    with _ray_connection:
        _ray_connection.enter_context(session.connected(None))
        yield


@pytest.fixture(scope="session")
def mlflow_store(tmp_path_factory):
    """A function that copies an empty MLflow store to `mlflow.db` in an output folder, and gives its URI.

    Creating a store takes seconds, since MLflow runs all its migrations.
    """
    from raysr.tracking import connection
    from raysr.tracking.store import artifact_location, default_uri

    ready = tmp_path_factory.mktemp("mlflow")
    connection.set_mlflow_defaults()
    connection.prepare(default_uri(str(ready)))

    def copy_to(output):
        output.mkdir(parents=True, exist_ok=True)
        file = shutil.copy(ready / "mlflow.db", output)
        uri = default_uri(str(output))
        with contextlib.closing(sqlite3.connect(file)) as database, database:
            # MLflow's default experiment would keep its files beside the original.
            location = f"{artifact_location(uri, None)}/0"
            database.execute("UPDATE experiments SET artifact_location = ?", [location])
        return uri

    return copy_to


@pytest.fixture
def raysr_command(tmp_path, monkeypatch, capsys):
    """Runs a command in this process and in `tmp_path`, and gives what it printed as `out` and `err`."""
    from raysr.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def command(*arguments, status=0):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert ended.value.code == status, printed
        return printed

    return command


@pytest.fixture(scope="module")
def page():
    """A tab of headless Chromium."""
    from playwright.sync_api import sync_playwright

    from tests.cluster.servers import require

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require("chromium"), args=quiet)
        page = browser.new_page(viewport={"width": 1500, "height": 1000})
        page.set_default_timeout(120_000)
        yield page
        browser.close()


def _uses_ray(item):
    return item is not None and "shared_ray" in item.fixturenames


def _group(item):
    """Tests that share Ray or a fixture of their module get one name, which keeps them on one worker."""
    if _uses_ray(item):
        return "ray"
    fixtures = item._fixtureinfo.name2fixturedefs.values()
    return item.module.__name__ if any(each[-1].scope == "module" for each in fixtures) else None


def _order(item):
    """The longest tests start first, so that no worker is left alone with one at the end."""
    signs = (
        _uses_ray(item),
        item.get_closest_marker("services"),
        item.get_closest_marker("slow"),
        _group(item),
    )
    return [not sign for sign in signs]


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    # Collecting imports the large libraries. Looking for garbage in them, now or later, only costs time.
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _uses_ray(item):
            item.add_marker(pytest.mark.services)
        if group := _group(item):
            item.add_marker(pytest.mark.xdist_group(group))
    yield
    orders, members = {}, {}
    for item in items:
        group = _group(item) or item
        orders[group] = min(orders.get(group, _order(item)), _order(item))
        members.setdefault(group, []).append(item)
    items[:] = [item for group in sorted(members, key=orders.get) for item in members[group]]


def pytest_runtest_setup(item):
    import torch

    torch.set_num_threads(1)  # a command that ran in this process may have asked for more
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    try:
        return (yield)
    finally:
        if _uses_ray(item) and not _uses_ray(nextitem):
            _ray_connection.close()  # later tests must not find Ray running
