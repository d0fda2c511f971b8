import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import threading

import psutil
import pytest
import requests
from filelock import FileLock

from raysr.errors import InputError
from raysr.tracking import connection
from raysr.tracking.store import default_uri, resolve_uri
from raysr.tracking.ui import serve_ui
from tests.tracking.command import LACKS_RECORDS, PATIENCE, Command, eventually

pytestmark = pytest.mark.services


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def answers(port):
    try:
        return requests.get(f"http://127.0.0.1:{port}/health", timeout=PATIENCE).status_code in (200, 403)
    except requests.ConnectionError:
        return False


@contextlib.contextmanager
def serving(port, *arguments, stdout=None):
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    process = subprocess.Popen(
        [sys.executable, *arguments], env=environment, stdout=stdout, start_new_session=True
    )
    try:
        eventually(lambda: process.poll() is not None or answers(port))
        assert process.poll() is None
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def server_arguments(port, output):
    store = [
        "--backend-store-uri",
        default_uri(str(output)),
        "--artifacts-destination",
        output.parent / "served",
    ]
    return ["-m", "mlflow", "server", *store, "--workers", "1", "--host", "127.0.0.1", "--port", str(port)]


def test_a_real_server_comes_late_and_goes_down_again(output, notes, tmp_path):
    port = free_port()
    tracking = {"uri": f"http://me:hunter2@127.0.0.1:{port}"}
    unheard = Command(tmp_path / "runs", "unheard", tracking=tracking)
    unheard.whole_trial()
    unheard.finish(patience=0.2)
    assert LACKS_RECORDS in notes
    notes.clear()
    lasting = Command(tmp_path / "runs", "lasting", "single", tracking=tracking)
    trial = lasting.begin()
    lasting.train(trial, 10)
    assert not lasting.tracker.sync()

    with serving(port, *server_arguments(port, output)):
        lasting.sync()
        lasting.train(trial, 20)
        lasting.sync()
        down, back = notes
        assert "is not available" in down and "is back" in back and "hunter2" not in down + back
        assert lasting.steps() == lasting.picture_steps() == [10, 20]
        assert lasting.artifact("t001", "checkpoints/latest.pt") == "checkpoint 20"

        again = Command(tmp_path / "runs", "unheard", tracking=tracking)
        again.finish()
        assert again.statuses() == {None: "KILLED", "t001": "FINISHED"}
        assert again.steps() == again.picture_steps() == [10]
        assert again.tags()["setup.device"] == "cpu"
    lasting.train(trial, 30)
    assert not lasting.tracker.sync()
    assert "is not available" in notes[2]


def test_a_hanging_server_holds_up_neither_the_listener_nor_close(notes, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "10000")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = Command(
            tmp_path / "runs", tracking={"uri": f"http://127.0.0.1:{listener.getsockname()[1]}"}
        )
        command.start_thread()
        with listener.accept()[0]:
            command.whole_trial()
            command.finish(patience=0.2, hanging=True)
            assert notes == [LACKS_RECORDS]
        command.join()


def test_a_store_is_created_by_whoever_holds_the_lock(output, tmp_path):
    file = tmp_path / "mlflow.db"
    waiting = threading.Thread(target=connection.prepare, args=[resolve_uri(None, str(tmp_path))])
    content = (output / "mlflow.db").read_bytes()
    with FileLock(f"{file}.lock"):
        waiting.start()
        waiting.join(0.3)
        file.write_bytes(content)
    waiting.join()
    assert file.read_bytes() == content


def test_the_ui_serves_a_moved_store_from_one_process_and_ends_on_sigterm(output, tmp_path):
    command = Command(output, kind="single")
    command.whole_trial()
    command.finish()
    run_id, port = command.run_id(), free_port()
    picture = command.client.list_artifacts(run_id, "images")[-1].path
    uri = default_uri(str(output.rename(tmp_path / "elsewhere")))
    code = f"from raysr.tracking.ui import serve_ui; raise SystemExit(serve_ui({uri!r}, {port}))"
    with (tmp_path / "printed").open("w") as printed, serving(port, "-c", code, stdout=printed) as process:
        token = re.search(r"token=(\w+)", (tmp_path / "printed").read_text())[1]

        def get(page, headers=None, **query):
            query["token"] = token
            return requests.get(f"http://127.0.0.1:{port}/{page}", query, headers=headers, timeout=PATIENCE)

        assert "<title>MLflow" in get("").text
        assert get("get-artifact", run_uuid=run_id, path="weights/best.safetensors").text == "weights 10"
        assert get("get-artifact", run_uuid=run_id, path=picture).content.startswith(b"\x89PNG")
        assert get("api/2.0/mlflow/runs/get", {"Host": "other.example"}, run_id=run_id).status_code == 403
        assert psutil.Process(process.pid).children() == []
        with pytest.raises(InputError, match=f"cannot use port {port}"):
            serve_ui(uri, port)
        process.terminate()
        assert process.wait(PATIENCE) == 143


def test_the_ui_needs_a_store(tmp_path):
    with pytest.raises(InputError, match="no MLflow store"):
        serve_ui(resolve_uri(None, str(tmp_path)), 0)
    with pytest.raises(InputError, match="its own UI"):
        serve_ui("http://127.0.0.1:1", 0)


def test_the_ui_starts_on_a_store_whose_paths_it_cannot_update(notes, tmp_path, monkeypatch):
    monkeypatch.setattr("raysr.tracking.ui._serve", lambda *_: 0)
    (tmp_path / "mlflow.db").touch()
    assert serve_ui(default_uri(str(tmp_path)), 0) == 0
    assert "Could not update the paths" in notes[0]
