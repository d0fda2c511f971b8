"""What `raysr submit` packs and refuses, without a cluster."""

import json
import socket
import sys
import threading
import time
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import raysr
from raysr.errors import InputError, RunError
from raysr.launch.backends.cluster.jobs import package
from raysr.launch.backends.cluster.jobs.client import JobClient
from raysr.launch.backends.cluster.jobs.spec import SPEC_FILE, JobSpec
from raysr.records import lock
from raysr.storage.paths import StoredPath
from raysr.training.options import RunOptions
from tests.harness import experiment_from, write_experiment
from tests.parts import TINY


@pytest.fixture
def project(tmp_path, monkeypatch):
    files = {
        "packed_nets/__init__.py": "",
        "packed_nets/small.py": "import numpy\ndef net():\n    import packed_blocks\n",
        "packed_nets/weights.pth": "data",
        "packed_nets/env/pyvenv.cfg": "",
        "packed_nets/env/lib/x.py": "",
        "packed_blocks.py": "",
        "unrelated.py": "",
        "photos/a.png": "data",
        "tables/lut.txt": "1 2 3",
        "tables/.env": "SECRET=1",
        "tables/old/result.json": "{}",
        ".git/config": "",
        "experiments/tiny.yml": "extends: ../base.yml\nseed: 3\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    write_experiment(
        tmp_path,
        TINY | {"generator": {"type": "packed_nets.small:net"}, "data": {"train": {"hr": "photos"}}},
        "base.yml",
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    yield tmp_path
    for name in ("packed_nets", "packed_nets.small"):
        sys.modules.pop(name, None)


def pack(project, include=(), variables=()):
    experiment = raysr.load("experiments/tiny.yml", ["train.steps=9"])
    order = JobSpec(experiment.document, experiment.folder, RunOptions())
    package.write_package(project / "job.zip", order, list(map(Path, include)), variables)
    return zipfile.ZipFile(project / "job.zip"), order


def test_the_package_has_raysr_the_experiment_and_the_users_code_alone(project):
    archive, order = pack(project, include=["tables"])
    assert {name for name in archive.namelist() if not name.startswith("raysr")} == {
        "packed_nets/__init__.py", "packed_nets/small.py", "packed_blocks.py", "tables/lut.txt",
    }  # fmt: skip
    assert {"raysr/cli/job.py", "raysr/views/templates/report.html"} <= set(archive.namelist())
    shipped = JobSpec.decode(archive.read(SPEC_FILE))
    assert shipped == order and shipped.document.locate(("seed",)) == "experiments/tiny.yml:2"
    assert (shipped.document.values["scale"], shipped.document.values["train"]["steps"]) == (2, 9)


def test_only_named_variables_travel(project, monkeypatch):
    for name in ("MLFLOW_TRACKING_URI", "AWS_SECRET_ACCESS_KEY", "MINE"):
        monkeypatch.setenv(name, name.lower())
    archive, _ = pack(project, variables=["MINE", "OTHER=a=b"])
    sent = json.loads(archive.read("raysr-environment.json"))
    assert sent == {"MLFLOW_TRACKING_URI": "mlflow_tracking_uri", "MINE": "mine", "OTHER": "a=b"}
    with pytest.raises(InputError, match="--env ABSENT: it is not set"):
        pack(project, variables=["ABSENT"])


def test_a_package_that_is_too_big_lists_its_largest_paths(project):
    with (project / "photos/huge.png").open("wb") as file:
        file.truncate(150_000_000)
    with pytest.raises(
        InputError, match=r"limit is 100 MB.*largest paths are:\n +150.0 MB  photos/huge.png\n"
    ):
        pack(project, include=["photos"])


@contextmanager
def head_that_runs(ray_version, python="3.11.7", token=None):
    """Like Ray 2.61's head, it also refuses a token that it did not ask for."""

    class Head(BaseHTTPRequestHandler):
        def do_GET(self):
            given = (self.headers["Authorization"] or "").removeprefix("Bearer ") or None
            self.send_response(200 if given == token else 403 if given and token else 401)
            self.end_headers()
            self.wfile.write(
                json.dumps({"ray_version": ray_version, "data": {"pythonVersion": python}}).encode()
            )

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Head) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("version", ["2.59.0", "2.60.1", "2.61.3"])
def test_a_cluster_on_any_supported_ray_is_accepted(monkeypatch, version):
    monkeypatch.setenv("RAY_ADDRESS", "not the address that was asked for")
    with head_that_runs(version) as address:
        JobClient(address).check_versions()


@pytest.mark.parametrize(
    ("versions", "said"),
    [
        (["2.58.0"], r"runs Ray 2.58.0, and raysr needs one of 2.59, 2.60, 2.61"),
        (["2.610.0"], "runs Ray 2.610.0"),
        (["2.61.0", "3.9.2"], "runs Python 3.9.2"),
    ],
)
def test_an_unsupported_version_is_named(versions, said):
    with head_that_runs(*versions) as address, pytest.raises(InputError, match=said):
        JobClient(address).check_versions()


def test_the_token_is_sent_only_to_a_cluster_that_asks_for_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"):
        monkeypatch.delenv(name, raising=False)
    with head_that_runs("2.61.0", token="right") as guarded, head_that_runs("2.59.0") as unguarded:
        JobClient(unguarded).check_versions()
        with pytest.raises(InputError, match="needs a token"):
            JobClient(guarded)
        (tmp_path / ".ray").mkdir()
        (tmp_path / ".ray/auth_token").write_text("right\n")
        for address in (guarded, unguarded):
            JobClient(address).check_versions()
        monkeypatch.setenv("RAY_AUTH_TOKEN", "wrong")
        with pytest.raises(InputError, match="refused this token"):
            JobClient(guarded)


def test_an_unreachable_head_and_a_wrong_kind_of_address_are_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(RunError, match=r"cannot reach a Ray head at http://\*\*\*@127"):
            JobClient(f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}")
    with pytest.raises(InputError, match="dashboard"):
        JobClient("127.0.0.1:6379")


def test_an_output_in_a_jobs_own_folder_is_refused(tmp_path):
    folder = tmp_path / "session/runtime_resources/working_dir_files/_ray_pkg_1"
    with pytest.raises(InputError, match=r"output: .* temporary folder"):
        raysr.run(experiment_from(folder, TINY), local=True)
    assert not (folder / "runs").exists()


def test_a_remote_folder_is_held_by_one_command_until_that_dies(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.2)
    folder, lost = StoredPath(tmp_path.as_uri()), threading.Event()
    (folder / ".lease").write(b"a command that was killed")
    with lock.locked(folder, lost.set):
        with pytest.raises(InputError, match="in use"), lock.locked(folder, lost.set):
            pass
        assert not lost.is_set()
        while not lost.is_set():
            (folder / ".lease").write(b"one that took over")
            time.sleep(0.05)
    assert (folder / ".lease").read() == b"one that took over"
