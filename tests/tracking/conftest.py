import os
from unittest import mock

import pytest

from raysr.process.notices import forwarding_logs
from raysr.tracking.connection import set_mlflow_defaults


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


@pytest.fixture
def output(tmp_path, mlflow_store):
    """An output folder with an empty store, at a path full of characters that mean something in a URI."""
    mlflow_store(output := tmp_path / "my runs é#1%20 it's?")
    return output
