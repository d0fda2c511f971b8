"""Real servers on loopback: S3, PostgreSQL, MLflow, and Ray nodes that share no disk."""

import json
import os
import runpy
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil
import pytest

from tests.commands.processes import ROOT, wait_until

ACCESS_KEY = "raysr-test-key"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def require(program, *places):
    found = shutil.which(program) or next((str(place) for place in places if place.is_file()), None)
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {program}; see docs/architecture.md")
    return found


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=3)


@contextmanager
def serving(command, log, port, **options):
    with log.open("w") as output:
        server = subprocess.Popen(list(map(str, command)), stdout=output, stderr=subprocess.STDOUT, **options)

    def listens():
        assert server.poll() is None, log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(listens)
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            kill([psutil.Process(server.pid), *psutil.Process(server.pid).children(recursive=True)])


@contextmanager
def s3_server(folder, secret, limited=None):
    """`limited` gives further access keys, each with the only bucket that it may write."""
    weed, port = require("weed", ROOT / ".tools/bin/weed"), free_port()
    keys = [{"accessKey": ACCESS_KEY, "secretKey": secret}]
    identity = {"name": "raysr", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    others = [
        {
            "name": key,
            "credentials": [{"accessKey": key, "secretKey": secret}],
            "actions": ["Read", "List", f"Write:{bucket}"],
        }
        for key, bucket in (limited or {}).items()
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": [identity, *others]}))
    (folder / "s3").mkdir()
    command = [weed, "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder / 's3'}"]
    command += [f"-s3.config={folder / 's3.json'}", f"-s3.port={port}", "-s3.port.iceberg=0"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=64"]
    command += [
        f"-{part}.port{kind}={free_port()}"
        for part in ("master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    with serving([*command, f"-s3.port.grpc={free_port()}"], folder / "s3.log", port):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def postgres_server(folder):
    programs = Path(require("initdb", *Path("/usr/lib/postgresql").glob("*/bin/initdb"))).parent
    user, port = "postgres" if os.geteuid() == 0 else None, free_port()  # it refuses to run as root
    with tempfile.TemporaryDirectory() as data:
        if user:
            shutil.chown(data, user)
        as_user = {"user": user, "cwd": data}
        initdb = [programs / "initdb", "-D", data, "-U", "mlflow", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(initdb, check=True, capture_output=True, **as_user)
        command = [programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", data, "-F"]
        with serving(command, folder / "postgres.log", port, **as_user):
            yield f"postgresql+psycopg2://mlflow@127.0.0.1:{port}/postgres"


@contextmanager
def mlflow_server(folder, database):
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--workers",
        1,
    ]
    command += ["--backend-store-uri", database, "--artifacts-destination", "s3://bucket/mlflow"]
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    with serving(command, folder / "mlflow.log", port, env=os.environ | settings, cwd=folder):
        yield f"http://127.0.0.1:{port}"


class Nodes:
    """A head and its workers. Each finds an empty disk of its own at `disk`, with its cache and /tmp."""

    def __init__(self, folder, disk):
        self._folder, self._disk = folder, disk
        self._script = runpy.run_path(str(ROOT / "cluster/local.py"))
        self.cluster, self.workers = None, []
        if subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the right to `unshare --mount`")

    @contextmanager
    def _on_own_disks(self):
        from ray._private import services

        popen = services.ConsolePopen
        script = (
            'mount -t tmpfs none "$0" && mkdir "$0/tmp" && TMPDIR="$0/tmp" RAYSR_CACHE="$0/cache" exec "$@"'
        )

        def start(command, **options):
            isolated = ["unshare", "--mount", "sh", "-c", script, str(self._disk)]
            return popen([*isolated, *command] if command[0].endswith("raylet") else command, **options)

        with mock.patch.object(services, "ConsolePopen", start):
            yield

    def start(self, workers):
        port = free_port()
        self.address = f"http://127.0.0.1:{port}"
        with self._on_own_disks():
            self.cluster = self._script["start_head"](port, self._folder)
        for _ in range(workers):
            self.add()

    def add(self):
        with self._on_own_disks():
            self.workers.append(self._script["add_node"](self.cluster, 1))

    @staticmethod
    def processes(node):
        roots = [psutil.Process(info.process.pid) for infos in node.all_processes.values() for info in infos]
        return [*roots, *(child for root in roots for child in root.children(recursive=True))]

    def remove(self, node):
        """As a power cut would."""
        kill(self.processes(node))
        self.cluster.remove_node(node, allow_graceful=False)
        self.workers.remove(node)

    def tear_down(self):
        if self.cluster is not None:
            with ExitStack() as afterwards:
                afterwards.callback(self.cluster.shutdown)
                kill(
                    [
                        each
                        for node in (self.cluster.head_node, *self.workers)
                        for each in self.processes(node)
                    ]
                )
            self.cluster, self.workers = None, []
