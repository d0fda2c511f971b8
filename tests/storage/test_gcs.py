"""pyarrow's real client for Google's storage, against a server that is out of order."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from raysr.errors import RunError
from raysr.storage import paths
from raysr.storage.paths import StoredPath
from raysr.storage.patience import Patience


class Unavailable(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(503)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def bucket():
    with ThreadingHTTPServer(("127.0.0.1", 0), Unavailable) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"gs://anonymous@bucket/runs?scheme=http&endpoint_override=127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.timeout(120, method="thread")  # no signal reaches pyarrow while it tries again
def test_a_failing_call_ends_with_a_message(bucket, monkeypatch):
    monkeypatch.setattr(paths, "_GCS_RETRY_SECONDS", 0.1)
    with pytest.raises(RunError, match=r"cannot read gs://.*result\.json"):
        (StoredPath(bucket) / "result.json").read()
    with pytest.raises(RunError, match="could not write gs://"):
        (StoredPath(bucket) / "result.json").write(b"{}", Patience(0))


@pytest.mark.parametrize(("option", "seconds"), [("", 15), ("?retry_limit_seconds=90", 90)])
def test_the_limit_of_the_uri_holds(option, seconds):
    filesystem, path = (StoredPath(f"gs://anonymous@bucket/runs{option}") / "a")._remote()
    assert (filesystem.__reduce__()[1][0]["retry_time_limit"].total_seconds(), path) == (
        seconds,
        "bucket/runs/a",
    )
