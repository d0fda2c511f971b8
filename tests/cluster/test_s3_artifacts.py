"""The bytes that a command fetches from S3, where its output and MLflow's artifacts both are."""

import json
import re
import select
import socket
import socketserver
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from raysr.tracking.s3_copies import location_in
from tests.cluster.servers import ACCESS_KEY, mlflow_server, s3_server
from tests.harness import write_experiment
from tests.parts import TINY

SECRET = "made-up-secret"
# Weights of 1.2 MB, in checkpoints of 5 MB.
LARGER = TINY | {"generator": {"type": "compact", "num_feat": 64, "num_conv": 8}, "tracking": True}


@contextmanager
def counting_proxy(endpoint):
    """Gives its own address, and the bytes that the server has answered to downloads, by extension.

    It holds up the first copy, as a large file would.
    """
    fetched, delays = Counter(), [5]

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            client, asked = self.request, "other"
            server = socket.create_connection(("127.0.0.1", endpoint.rpartition(":")[2]))
            with server, suppress(OSError):
                while piece := (source := select.select([client, server], [], [])[0][0]).recv(2**16):
                    if source is server:
                        fetched[asked] += len(piece)
                    elif request := re.match(rb"([A-Z]+) (/[^ ?]*)\S* HTTP/1", piece):
                        asked = (request[1] == b"GET" and Path(request[2].decode()).suffix) or "other"
                        if b"x-amz-copy-source:" in piece and delays:
                            time.sleep(delays.pop())
                            fetched["copies given up"] = int(bool(select.select([client], [], [], 0)[0]))
                    (client if source is server else server).sendall(piece)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_address[1]}", fetched
        proxy.shutdown()


@pytest.fixture(scope="module")
def rig(tmp_path_factory, mlflow_store):
    import boto3
    from mlflow import MlflowClient

    folder = tmp_path_factory.mktemp("rig")
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        endpoint = stack.enter_context(s3_server(folder, SECRET, limited={"reader": "output"}))
        counted, fetched = stack.enter_context(counting_proxy(endpoint))
        for name, value in {
            "MLFLOW_S3_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }.items():
            patch.setenv(name, value)
        s3 = boto3.Session().client("s3", endpoint_url=endpoint)
        for bucket in ("bucket", "output"):
            s3.create_bucket(Bucket=bucket)
        uri = stack.enter_context(mlflow_server(folder, mlflow_store(folder)))
        patch.setenv("MLFLOW_TRACKING_URI", uri)
        yield SimpleNamespace(s3=s3, mlflow=MlflowClient(uri), fetched=fetched, counted=counted)


def sweep(rig, raysr_command, folder, name, keys=""):
    """Gives what was said, the bytes that were fetched, and those of one weights file."""
    from mlflow import pyfunc

    def stored(path):
        return rig.s3.get_object(Bucket="output", Key=f"runs/{name}/{path}")["Body"].read()

    output = f"s3://{keys}output/runs?endpoint_override={rig.counted}"
    tune = {"scheduler": "none", "keep_checkpoints": 2, "space": {"seed": {"grid": [1, 2]}}}
    file = write_experiment(folder, LARGER | {"name": name, "output": output, "tune": tune})
    rig.fetched.clear()
    said = "".join(raysr_command("tune", "--local", file))
    fetched, result = rig.fetched.copy(), json.loads(stored("result.json"))
    for trial in result["trials"]:
        for group in ("checkpoints", "weights"):
            assert len(trial[group]) == 2
            for role, path in trial[group].items():
                artifact = f"{group}/{role}{Path(path).suffix}"
                copy = rig.mlflow.download_artifacts(trial["mlflow_run_id"], artifact, folder)
                assert Path(copy).read_bytes() == stored(path)
    model = pyfunc.load_model(rig.mlflow.get_run(result["mlflow_run_id"]).data.tags["raysr.model_uri"])
    assert model.predict(np.ones((1, 3, 4, 4), "float32")).shape == (1, 3, 8, 8)
    weights = len(stored("t001/best.safetensors"))
    print(f"{name}: {dict(fetched)} bytes were fetched, and one weights file has {weights:,}")
    return said, fetched, weights


@pytest.mark.cluster
@pytest.mark.parametrize("location", [None, "s3://bucket/direct"], ids=["behind the server", "named"])
def test_the_storage_copies_checkpoints_weights_and_the_model(rig, raysr_command, tmp_path, location):
    rig.mlflow.create_experiment(name := "direct" if location else "served", location)
    said, fetched, weights = sweep(rig, raysr_command, tmp_path, name)
    assert fetched[".pt"] == fetched["copies given up"] == 0 and "S3 did not copy" not in said
    assert 0 < fetched[".safetensors"] < weights / 10 and fetched.total() < weights / 2  # only their headers


@pytest.mark.cluster
def test_with_keys_that_cannot_write_mlflows_bucket_the_files_go_through_the_server(
    rig, raysr_command, tmp_path
):
    said, fetched, weights = sweep(rig, raysr_command, tmp_path, "denied", f"reader:{SECRET}@")
    assert fetched[".pt"] > 12 * weights and said.count("S3 did not copy") == 1 and SECRET not in said


@pytest.mark.parametrize("bucket", ["team", "my.s3.team"])
@pytest.mark.parametrize("style", ["virtual", "path"])
@pytest.mark.parametrize("region", ["us-east-1", "eu-central-1"])
def test_the_bucket_is_found_in_the_links_that_amazons_library_signs(bucket, style, region, monkeypatch):
    """Signing contacts nobody."""
    from boto3 import Session
    from botocore.config import Config

    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    s3 = Session("key", "secret", region_name=region).client(
        "s3", config=Config(s3={"addressing_style": style})
    )
    url = s3.generate_presigned_url("get_object", {"Bucket": bucket, "Key": "my runs/1/a/b.yml"})
    assert location_in(url, "a/b.yml") == f"{bucket}/my runs/1"
    assert location_in(url.partition("?")[0] + "?X-Goog-Signature=0", "a/b.yml") is None


@pytest.mark.cluster
def test_clean_frees_the_checkpoints_in_both_buckets(rig, raysr_command, tmp_path):
    def names(bucket):
        return {each["Key"] for each in rig.s3.list_objects_v2(Bucket=bucket).get("Contents", [])}

    before, options = names("output") | names("bucket"), f"?endpoint_override={rig.counted}"
    values = TINY | {"name": "cleaned", "output": f"s3://output/runs{options}", "tracking": True}
    raysr_command("train", "--local", write_experiment(tmp_path, values), "train.save_outputs=true")
    made = (names("output") | names("bucket")) - before
    doomed = {name for name in made if name.endswith(".pt") or ("/validation/" in name and "." in name)}
    said = raysr_command("clean", f"s3://output/runs/cleaned{options}", "--yes").out
    assert "MLflow's copies of checkpoints: 2 file(s)" in said and "validation outputs" in said
    assert made - names("output") - names("bucket") == doomed
