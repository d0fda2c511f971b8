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
import ray

import raysr
from raysr.cluster.jobs import package
from raysr.cluster.jobs.client import Jobs
from raysr.cluster.jobs.spec import SPEC_FILE, JobSpec
from raysr.errors import InputError, RunError
from raysr.storage import lock
from raysr.storage.paths import StoredPath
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
    order = JobSpec(experiment.document, experiment.folder, True, False, None, {})
    package.write_package(project / "job.zip", order, list(map(Path, include)), variables)
    return zipfile.ZipFile(project / "job.zip"), order


def test_the_package_has_raysr_the_experiment_and_the_users_code_alone(project):
    archive, order = pack(project, include=["tables"])
    assert {name for name in archive.namelist() if not name.startswith("raysr")} == {
        "packed_nets/__init__.py", "packed_nets/small.py", "packed_blocks.py", "tables/lut.txt",
    }  # fmt: skip
    assert {"raysr/cli/job.py", "raysr/reporting/report.html"} <= set(archive.namelist())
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
def head_that_runs(ray_version, python):
    class Head(BaseHTTPRequestHandler):
        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(
                json.dumps({"ray_version": ray_version, "data": {"pythonVersion": python}}).encode()
            )

        def do_HEAD(self):
            self.send_response(200)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Head) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def token(monkeypatch):
    tokens = ray._raylet.AuthenticationTokenLoader.instance()
    monkeypatch.setenv("RAY_AUTH_TOKEN", "0" * 64)
    tokens.reset_cache()
    yield
    tokens.reset_cache()


@pytest.mark.parametrize(
    ("versions", "said"),
    [(("2.40.0", "3.11.7"), "runs Ray 2.40.0"), ((ray.__version__, "3.9.2"), "runs Python 3.9.2")],
)
def test_a_version_mismatch_is_named(token, monkeypatch, versions, said):
    monkeypatch.setenv("RAY_ADDRESS", "http://127.0.0.1:1")  # which must not win over the given address
    with head_that_runs(*versions) as address, pytest.raises(InputError, match=said):
        Jobs(address).check_versions()


def test_an_unreachable_head_and_a_wrong_kind_of_address_are_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(RunError, match=r"cannot reach a Ray head at http://\*\*\*@127"):
            Jobs(f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}")
    with pytest.raises(InputError, match="dashboard"):
        Jobs("127.0.0.1:6379")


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
