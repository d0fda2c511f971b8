"""A run on two nodes that share no disk, from shards in S3 that are ten times their caches."""

import json
import secrets
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from raysr.data.shards.writing import Sample
from raysr.weights.files import read_weights
from tests.cluster.servers import ACCESS_KEY, Nodes, s3_server
from tests.commands.processes import ROOT, Command
from tests.harness import assert_same_weights, experiment_from, train, write_experiment
from tests.parts import TINY
from tests.shards.sets import encoded, write_set

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1200)]

IMAGES = 300
# Two crops of each image, so that the run takes more than an epoch.
KEYS = (
    "data.train.patch=32",
    "resources={workers: 2, cpus_per_worker: 1}",
    "train.steps=200",
    "train.validate_every=100",
    "train.checkpoint_every=4",
)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """The nodes, the bucket's client, and the bytes that each node's cache may hold."""
    import boto3

    noise = np.random.default_rng(0).integers(0, 256, (IMAGES, 48, 48, 3), np.uint8)
    folder = write_set(tmp_path / "set", (Sample(f"{n}", encoded(each)) for n, each in enumerate(noise)), 50)
    limit, secret = sum(file.stat().st_size for file in folder.glob("*.tar")) // 10, secrets.token_hex(16)
    (tmp_path / "disk").mkdir()
    with ExitStack() as stack:
        for name, value in {
            "AWS_ENDPOINT_URL": stack.enter_context(s3_server(tmp_path, secret)),
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAYSR_CACHE_GB": str(limit / 1e9),
        }.items():
            monkeypatch.setenv(name, value)
        s3 = boto3.Session().client("s3")
        s3.create_bucket(Bucket="bucket")
        for file in filter(Path.is_file, folder.rglob("*")):
            s3.upload_file(str(file), "bucket", f"set/{file.relative_to(folder)}")
        nodes = Nodes(tmp_path, tmp_path / "disk")
        stack.callback(nodes.tear_down)
        nodes.start(workers=2)
        yield nodes, s3, limit


def cached_bytes(node, disk):
    """Seen through the node's own mounts."""
    raylet = node.all_processes["raylet"][0].process.pid
    return sum(file.stat().st_size for file in Path(f"/proc/{raylet}/root{disk}/cache/shards").iterdir())


def test_a_run_on_shards_ten_times_its_cache_loses_a_node_and_ends_as_undisturbed(
    cluster, tmp_path, monkeypatch
):
    nodes, s3, limit = cluster

    def stored(name):
        return s3.get_object(Bucket="bucket", Key=f"runs/tiny/{name}")["Body"].read()

    def has_saved():
        try:
            return any(trial["checkpoints"] for trial in json.loads(stored("result.json"))["trials"])
        except s3.exceptions.NoSuchKey:
            return False

    project, hold = tmp_path / "disk/project", tmp_path / "hold"
    hold.touch()
    generator = {"type": "parts:Held", "hold": str(hold)}
    data = {"train": {"hr": "s3://bucket/set"}, "val": {"own": {"type": "parts:Gradients"}}}
    write_experiment(project, TINY | {"output": "s3://bucket/runs", "generator": generator, "data": data})
    shutil.copy(ROOT / "tests/parts.py", project)
    # Forked loaders must not share the S3 connections that their worker has opened.
    arguments = ("submit", "experiment.yml", *KEYS, "train.loaders=2", "--address", nodes.address)
    with Command(project, *arguments) as command:
        command.wait_for(has_saved)
        nodes.remove(nodes.workers[0])
        hold.unlink()
        nodes.add()
        output = command.expect(0)
    assert "lost a worker" in output and "continues from step" in output
    assert all(limit / 2 < cached_bytes(node, tmp_path / "disk") <= limit for node in nodes.workers)

    monkeypatch.delenv("RAYSR_CACHE_GB")
    network = {"generator": generator | {"type": "tests.parts:Held"}}
    plain = train(experiment_from(tmp_path / "plain", TINY | network, *KEYS, f"data.train.hr={tmp_path}/set"))
    assert_same_weights(
        read_weights(stored("t001/last.safetensors")), read_weights(f"{plain.folder}/last.safetensors")
    )
