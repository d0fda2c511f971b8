import os
from unittest import mock

import pytest

from raysr.system.notices import forwarding_logs
from raysr.tracking.connection import set_mlflow_defaults
from raysr.tracking.tracker import Tracker


@pytest.fixture(autouse=True)
def private_environment():
    with mock.patch.dict(os.environ):
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        set_mlflow_defaults()
        yield


@pytest.fixture(autouse=True)
def notes():
    """What the user is told."""
    shown = []
    with forwarding_logs(shown.append):
        yield shown


@pytest.fixture(autouse=True)
def no_tracker_left(monkeypatch):
    """The thread of a test that has failed would go on warning during other tests."""
    started, start = [], Tracker.start
    monkeypatch.setattr(Tracker, "start", lambda tracker: (started.append(tracker), start(tracker)))
    yield
    for tracker in started:
        tracker.close(patience=0)
        tracker._thread.join(10)


@pytest.fixture
def output(tmp_path, mlflow_store):
    """An output folder with an empty store, at a path full of characters that mean something in a URI."""
    mlflow_store(output := tmp_path / "my runs é#1%20 it's?")
    return output
