"""`raysr submit` on a head and two worker nodes, with data and output on S3 and MLflow on PostgreSQL."""

import getpass
import json
import secrets
import shutil
import statistics
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from raysr.data.images.listing import list_images
from raysr.storage import paths
from raysr.weights.files import read_weights
from tests.cluster.servers import ACCESS_KEY, Nodes, mlflow_server, postgres_server, s3_server
from tests.commands.processes import ROOT, Command, run, wait_until
from tests.harness import assert_same_weights, experiment_from, train, write_experiment
from tests.parts import SGD, TINY
from tests.styles.toy import FLOW

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1200)]

OWN_NETWORK = """
import os
import pathlib
import time

import raysr


def net(upscale: int, hold: str = "/nothing", seen: str = "", nodes: int = 1, dropout: float = 0.1):
    from helpers.parts import Held  # a late import, which must be shipped all the same

    if seen:
        import ray

        assert "working_dir_files" in raysr.__file__, "this is not the raysr that was submitted"
        assert os.environ["OWN_SECRET"]
        pathlib.Path(seen, ray.get_runtime_context().get_node_id()).touch()
        # Else the node that starts first can be through with all these tiny trials before the next is up.
        deadline = time.monotonic() + 240
        while len(os.listdir(seen)) < nodes:
            assert time.monotonic() < deadline, "no trial began on another node while this one ran"
            time.sleep(0.1)
    return Held(upscale, hold, dropout=dropout)
"""
BASE = TINY | {
    "output": "s3://bucket/runs",
    "tracking": True,
    "data": {
        "train": {"hr": "s3://bucket/photos", "patch": 16},
        "val": {"own": {"type": "helpers.parts:Gradients"}},
    },
    "generator": {"type": "my_networks:net"},
    "resources": {"cpus_per_worker": 1},
}
LR = "optimizers.generator.lr"


def forget_the_rig():
    """Another file's rig has the same modules and addresses, in another folder and on another server."""
    for name in ("my_networks", "helpers", "helpers.parts"):
        sys.modules.pop(name, None)
    paths._filesystem_in.cache_clear()


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    import boto3
    from mlflow import MlflowClient

    folder = tmp_path_factory.mktemp("rig")
    project = folder / "disk/project"  # which no node sees
    (project / "helpers").mkdir(parents=True)
    shutil.copy(ROOT / "tests/parts.py", project / "helpers/parts.py")
    (project / "my_networks.py").write_text(OWN_NETWORK)
    write_experiment(project, BASE, "base.yml")
    (project / "tiny.yml").write_text("extends: base.yml\n")
    hidden = SimpleNamespace(
        token=secrets.token_hex(32), key=secrets.token_hex(16), own=secrets.token_hex(16)
    )
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr(sys, "path", list(sys.path))
        stack.callback(forget_the_rig)
        endpoint = stack.enter_context(s3_server(folder, hidden.key))
        for name, value in {
            "AWS_ENDPOINT_URL": endpoint,
            "MLFLOW_S3_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": hidden.key,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "RAY_AUTH_TOKEN": hidden.token,
        }.items():
            patch.setenv(name, value)
        s3 = boto3.Session().client("s3")
        s3.create_bucket(Bucket="bucket")
        for photo in list_images("builtin:photos/train"):
            s3.upload_file(str(photo.path), "bucket", f"photos/{photo.name}")
        uri = stack.enter_context(mlflow_server(folder, stack.enter_context(postgres_server(folder))))
        nodes = Nodes(folder, folder / "disk")
        stack.callback(nodes.tear_down)
        nodes.start(workers=2)
        env = {"MLFLOW_TRACKING_URI": uri, "OWN_SECRET": hidden.own}
        yield SimpleNamespace(
            project=project, nodes=nodes, s3=s3, env=env, hidden=hidden, mlflow=MlflowClient(uri)
        )


def submitting(rig, *arguments):
    return ("submit", "tiny.yml", *arguments, "--env", "OWN_SECRET", "--address", rig.nodes.address)


@pytest.fixture
def raysr(rig, raysr_command, monkeypatch):
    """Runs a command in this process, which saves the seconds that a new one takes to import torch."""
    monkeypatch.chdir(rig.project)
    for name, value in rig.env.items():
        monkeypatch.setenv(name, value)
    return lambda *arguments, status=0: "".join(reversed(raysr_command(*arguments, status=status)))


def stored(rig, path):
    return rig.s3.get_object(Bucket="bucket", Key=f"runs/{path}")["Body"].read()


def result_of(rig, name):
    try:
        return json.loads(stored(rig, f"{name}/result.json"))
    except rig.s3.exceptions.NoSuchKey:
        return {"trials": []}


def assert_as_undisturbed(rig, trial, folder, *overrides, atol=0.0):
    """Against a run without Ray, S3 or a fault."""
    network = {"type": "tests.parts:Held", "hold": "/nothing"}
    plain = train(experiment_from(folder, TINY | {"generator": network}, *overrides))
    theirs = read_weights(stored(rig, f"{trial}/last.safetensors"))
    assert_same_weights(theirs, read_weights(f"{plain.folder}/last.safetensors"), atol=atol)


def assert_complete_in_mlflow(rig, name, steps):
    result, client = result_of(rig, name), rig.mlflow
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    assert {each.info.run_id for each in runs} == {
        each["mlflow_run_id"] for each in (result, *result["trials"])
    }
    assert {each.info.status for each in runs} == {"FINISHED"}
    for run_id in (trial["mlflow_run_id"] for trial in result["trials"]):
        logged = sorted(point.step for point in client.get_metric_history(run_id, "loss/pixel"))
        assert logged == list(range(1, steps + 1))
        assert len(client.list_artifacts(run_id, "checkpoints")) == 2 and client.list_artifacts(
            run_id, "images"
        )
    files = {file.path for file in client.list_artifacts(result["mlflow_run_id"])}
    assert {"report.html", "best.yml", "trials.csv", "result.json"} <= files
    assert client.get_run(result["mlflow_run_id"]).data.tags["raysr.model_uri"].startswith("models:/")


def test_a_sweep_from_another_folder_with_its_data_and_output_on_s3(rig, tmp_path):
    tune = f"tune={{scheduler: none, space: {{{LR}: {{grid: [1e-3, 3e-3, 1e-2, 3e-2]}}}}}}"
    meeting = (f"generator.seen={tmp_path}", "generator.nodes=2")
    changes = ("name=sweep", tune, *meeting, "tracking={register_as: own}")
    output = run(rig.project, *submitting(rig, *changes), env=rig.env)
    result = result_of(rig, "sweep")
    assert [trial["status"] for trial in result["trials"]] == ["finished"] * 4
    assert f"Weights: s3://bucket/runs/sweep/{result['best_trial']}/best.safetensors" in output
    assert {file.name for file in tmp_path.iterdir()} == {node.node_id for node in rig.nodes.workers}
    assert_as_undisturbed(rig, "sweep/t003", tmp_path / "plain", f"{LR}=1e-2")
    assert_complete_in_mlflow(rig, "sweep", steps=8)
    assert len(rig.mlflow.search_model_versions("name = 'own'")) == 1

    logs = Path(rig.nodes.cluster.head_node.get_logs_dir_path()).rglob("*")
    everything = output + "".join(file.read_text(errors="replace") for file in logs if file.is_file())
    assert "runtime_env" in everything
    assert [name for name, secret in vars(rig.hidden).items() if secret in everything] == []


def test_the_example_style_is_shipped_and_swept_across_two_nodes(rig, tmp_path):
    shutil.copy(ROOT / "experiments/own_style.py", rig.project / "flow.py")  # a name that no node has
    common = {key: BASE[key] for key in ("output", "tracking", "resources")}
    write_experiment(rig.project, FLOW | common | {"style": "flow:FlowMatching"}, "flow.yml")
    workers, tune = "resources.workers=2", "tune={scheduler: none, space: {width: {grid: [8, 16]}}}"
    run(rig.project, "submit", "flow.yml", workers, tune, "--address", rig.nodes.address, env=rig.env)
    result = result_of(rig, "flow")
    assert [trial["status"] for trial in result["trials"]] == ["finished"] * 2
    plain = train(experiment_from(tmp_path, FLOW, workers))
    theirs = read_weights(stored(rig, "flow/t002/last.safetensors"))
    assert_same_weights(theirs, read_weights(f"{plain.folder}/last.safetensors"))
    assert rig.mlflow.get_run(result["mlflow_run_id"]).data.tags["raysr.model_uri"].startswith("models:/")


def test_stages_in_one_job_whose_sweep_has_grown_since_the_last(rig, raysr, tmp_path):
    def stages(rates, **later):
        search = {"train": {"steps": 4}, "tune": {"scheduler": "none", "space": {LR: {"grid": rates}}}}
        return "name=staged", "stages=" + json.dumps({"search": search, **later})

    run(rig.project, *submitting(rig, *stages([1.0])), env=rig.env)
    first = stored(rig, "staged/search/t001/checkpoints/step-000000004.pt")
    long = {"best_of": "search", "resources": {"workers": [1, 2]}, "train": {"ship": "last"}}
    grown = stages([1.0, 0.001], long=long)
    output = run(rig.project, *submitting(rig, *grown, "--accept-changes"), env=rig.env)
    assert "Checking the stages search, long" in output and "The winner of 'search' is t002" in output
    assert stored(rig, "staged/search/t001/checkpoints/step-000000004.pt") == first
    (trial,) = result_of(rig, "staged/long")["trials"]
    assert (trial["status"], trial["steps"], trial["workers"]) == ("finished", 8, 2)
    runs = rig.mlflow.search_runs([rig.mlflow.get_experiment_by_name("staged").experiment_id])
    assert sorted(each.data.tags["raysr.stage"] for each in runs) == ["long", "search", "search", "search"]
    said = raysr(
        "export", "s3://bucket/runs/staged", tmp_path / "out.safetensors", "--trust", "my_networks:net"
    )
    assert "staged/long/t001/last.safetensors" in said
    assert b'href="long/report.html"' in stored(rig, "staged/report.html")


def test_commands_read_a_model_from_s3(rig, raysr, raysr_command):
    compact = "generator={type: compact, num_feat: 4, num_conv: 1}"
    raysr(*submitting(rig, "name=plain", compact, "tracking=false"))
    printed = raysr_command("eval", "s3://bucket/runs/plain", "--hr", "builtin:photos/val", "--json")
    scores = json.loads(printed.out)
    assert scores["model"] == "s3://bucket/runs/plain/t001/best.safetensors" and scores["psnr"] > 20
    assert "s3://bucket/runs/plain/report.html" in raysr("report", "s3://bucket/runs/plain")


def test_what_would_lose_results_or_fail_late_is_refused(rig, raysr):
    disk = rig.project.parent
    for change, said in {
        "output=runs": "output: 'runs' is relative to",
        f"output={disk}/runs": "does not see the files that the head writes",
        f"data.train.hr={rig.project}": f"has no {rig.project}",
    }.items():
        output = raysr(*submitting(rig, "name=refused", "tracking=false", change), status=2)
        assert said in output and "parameters" not in output


def test_a_missing_or_wrong_token_is_named(rig, raysr, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for token, said in (("0" * 64, "refused this token"), ("", "needs a token")):
        monkeypatch.setenv("RAY_AUTH_TOKEN", token)
        assert said in raysr("jobs", "--address", rig.nodes.address, status=2)


def test_a_trial_across_two_nodes_survives_the_loss_of_one(rig, tmp_path):
    hold, seen = tmp_path / "hold", tmp_path / "seen"
    hold.touch()
    seen.mkdir()
    longer = (
        "resources.workers=2",
        "train.steps=200",
        "train.validate_every=100",
        "train.checkpoint_every=4",
    )
    arguments = submitting(rig, "name=wide", *longer, f"generator.hold={hold}", f"generator.seen={seen}")
    with Command(rig.project, *arguments, env=rig.env) as command:
        command.wait_for(lambda: any(trial["checkpoints"] for trial in result_of(rig, "wide")["trials"]))
        assert len(list(seen.iterdir())) == 2
        rig.nodes.remove(rig.nodes.workers[0])
        hold.unlink()
        command.wait_for(lambda: "waiting for nodes" in command.output)
        rig.nodes.add()
        output = command.expect(0)
    assert "lost a worker" in output and "continues from step" in output and len(list(seen.iterdir())) == 3
    assert_as_undisturbed(rig, "wide/t001", tmp_path / "plain", *longer)


def test_a_trial_with_a_range_goes_on_without_a_lost_node_and_widens_onto_a_new_one(rig, tmp_path):
    def resizes():
        return [
            (each["workers"], each["accumulate"]) for each in result_of(rig, "range")["trials"][0]["resizes"]
        ]

    hold = tmp_path / "hold"
    hold.touch()
    longer = ("train.steps=1000", "train.validate_every=500", "generator.dropout=0", SGD[0], f"{LR}=0.05")
    changes = (
        "resources.workers=[1, 2]",
        "train.checkpoint_after=2s",
        f"generator.hold={hold}",
        "tracking=false",
    )
    with Command(rig.project, *submitting(rig, "name=range", *longer, *changes), env=rig.env) as command:
        command.wait_for(lambda: any(trial["checkpoints"] for trial in result_of(rig, "range")["trials"]))
        assert result_of(rig, "range")["trials"][0]["workers"] == 2
        rig.nodes.remove(rig.nodes.workers[0])
        command.wait_for(resizes)
        alone_from = result_of(rig, "range")["trials"][0]["steps"]
        command.wait_for(lambda: result_of(rig, "range")["trials"][0]["steps"] > alone_from + 4)
        rig.nodes.add()
        command.wait_for(lambda: len(resizes()) == 2)
        hold.unlink()
        output = command.expect(0)
    assert resizes() == [(1, 2), (2, 1)] and "from 1 to 2 worker(s)" in output
    assert_as_undisturbed(rig, "range/t001", tmp_path / "plain", *longer, atol=1e-5)


def test_two_hundred_trials_leave_the_drivers_memory_flat(rig):
    tune = f"tune={{trials: 200, scheduler: none, space: {{{LR}: {{loguniform: [1e-4, 1e-2]}}}}}}"
    data = "data.train={type: helpers.parts:Gradients, count: 1}"
    megabytes = {}
    with Command(
        rig.project, *submitting(rig, "name=many", tune, data, "train.steps=2"), env=rig.env
    ) as command:
        command.wait_for(lambda: "t010 finished" in command.output)
        head = rig.nodes.processes(rig.nodes.cluster.head_node)
        (driver,) = (each for each in head if each.cmdline()[1:] == ["-m", "raysr.cli.job"])
        for trial in range(20, 200, 10):
            command.wait_for(lambda trial=trial: f"t{trial:03d} finished" in command.output)
            megabytes[trial] = (driver.memory_info().rss - driver.memory_info().shared) / 1e6
        command.expect(0)
    print("the driver's private MB by trial:", megabytes)
    early, late = (
        statistics.median(list(megabytes.values())[part]) for part in (slice(1, 4), slice(-3, None))
    )
    assert late < 1.1 * early
    assert [trial["status"] for trial in result_of(rig, "many")["trials"]] == ["finished"] * 200
    runs = rig.mlflow.search_runs([rig.mlflow.get_experiment_by_name("many").experiment_id])
    assert [each.info.status for each in runs] == ["FINISHED"] * 201


def test_a_sweep_outlives_its_laptop_a_stop_and_the_whole_cluster(rig, raysr, tmp_path):
    hold = tmp_path / "hold"
    hold.touch()
    longer = ("train.steps=300", "train.validate_every=100")
    tune = f"tune={{scheduler: none, space: {{{LR}: {{grid: [1e-3, 3e-3, 1e-2]}}}}}}"
    file = ("name=tough", tune, *longer, f"generator.hold={hold}")

    with Command(rig.project, *submitting(rig, *file), env=rig.env) as laptop:
        laptop.wait_for(hold.with_suffix(".reached").exists)
    assert "in use by another command" in raysr(*submitting(rig, *file), status=2)

    def listed():
        lines = raysr("jobs", "--address", rig.nodes.address).splitlines()
        return [line for line in lines if "2 worker(s), 2 CPUs" in line and line.endswith("tough")]

    (line,) = wait_until(listed)
    job, status, owner = line.split()[:3]
    assert (status, owner) == ("running", getpass.getuser()) and "0/3 trials" in line
    assert "has stopped" in raysr("jobs", "stop", job, "--address", rig.nodes.address)
    assert "Interrupted" in raysr("jobs", "follow", job, "--address", rig.nodes.address, status=143)
    first = result_of(rig, "tough")["trials"][0]
    assert first["status"] == "interrupted" and first["checkpoints"]["latest"].endswith(
        f"{first['steps']:09d}.pt"
    )

    job = raysr(*submitting(rig, *file, "train.checkpoint_every=2", "--no-wait")).split()[-1]
    assert job.startswith("raysr-")
    wait_until(lambda: result_of(rig, "tough")["trials"][0]["steps"] > first["steps"])
    rig.nodes.tear_down()
    hold.unlink()
    assert result_of(rig, "tough")["status"] == "running"

    rig.nodes.start(workers=0)
    assert "Available are 1 x (0 CPUs, 0 GPUs)" in raysr(*submitting(rig, *file), status=2)
    rig.nodes.add()  # one for three trials, which take turns on it
    assert "t001 continues from step" in run(rig.project, *submitting(rig, *file), env=rig.env)
    for trial, rate in (("t001", 1e-3), ("t003", 1e-2)):
        assert_as_undisturbed(rig, f"tough/{trial}", tmp_path / trial, *longer, f"{LR}={rate}")
    assert_complete_in_mlflow(rig, "tough", steps=300)
