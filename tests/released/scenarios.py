"""What a user does with the release's files, through public names and commands alone.

Each scenario runs in a fresh copy of `project/` and gives what it saw.
"""

import csv
import gzip
import io
import json
import os
import re
import runpy
import shutil
import sqlite3
import subprocess
import sys
import types
from contextlib import chdir, closing, contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import safetensors.numpy
import torch
import yaml

import raysr
from raysr.cli import main

HERE = Path(__file__).parent
MADE_IN = "/tmp/raysr-user/project"
STYLES = ("sr", "graph", "generative", "burst", "metric")
SWEEPS = ("asha", "halving", "pbt")
# What CHANGELOG.md tells a new run to set, to train as it would have. Stored runs need none of it.
UPGRADE_STEPS = "train.ema_warmup=false"
OWN_NETWORK = "my_parts:Upscaler"


def copy_project(destination, release=HERE):
    """A copy that differs only in the absolute paths that it holds, as if it had been made there."""
    shutil.copytree(release / "project", destination)
    for name in ("settings.json", "experiment.yml", "MLmodel"):
        for file in destination.rglob(name):
            file.write_text(file.read_text().replace(MADE_IN, str(destination)))
    packed = destination / "runs/mlflow.db.gz"
    packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
    packed.unlink()
    with closing(sqlite3.connect(packed.with_suffix(""))) as store, store:
        columns = (
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
        )
        for table, column in store.execute(columns).fetchall():
            store.execute(
                f'UPDATE "{table}" SET "{column}" = replace("{column}", ?1, ?2) WHERE instr("{column}", ?1)',
                (MADE_IN, str(destination)),
            )
    return destination


@contextmanager
def inside(project):
    """As a new process in that folder would be."""
    settings = {
        "RAYSR_CACHE": str(project.parent / "cache"),
        "XDG_STATE_HOME": str(project.parent / "state"),
        "MLFLOW_TRACKING_URI": f"sqlite:///{project}/runs/mlflow.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }
    # MLflow remembers each run's folder by its id, which all copies share.
    if tracking := sys.modules.get("mlflow.tracking._tracking_service.utils"):
        tracking._artifact_repos_cache.clear()
    script, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        with (
            chdir(project),
            mock.patch.dict(os.environ, settings),
            mock.patch.object(sys, "path", sys.path[:]),
        ):
            yield
    finally:
        sys.modules["__main__"] = script
        for module in ("my_parts", "my_style", "my_scores"):
            sys.modules.pop(module, None)


def command(line, status=0):
    """What `raysr LINE` prints."""
    code = 0
    with redirect_stdout(io.StringIO()) as printed:
        try:
            main(line.split())
        except SystemExit as ending:
            code = ending.code or 0
    assert code == status, f"`raysr {line}` exited with {code}:\n{printed.getvalue()}"
    return printed.getvalue()


def run_script(*arguments):
    with mock.patch.object(sys, "argv", ["script.py", *arguments]):
        return runpy.run_path(str(Path("script.py").absolute()), run_name="__main__")


def portable(values):
    return json.loads(json.dumps(values).replace(str(Path.cwd()), "."))


def picture(file):
    return cv2.imread(str(file), cv2.IMREAD_UNCHANGED)


def pictures(folder):
    return {str(file.relative_to(folder)): picture(file) for file in Path(folder).rglob("*.png")}


def inputs(style):
    def ramp(*shape):
        return (np.arange(np.prod(shape)) * 0.37 % 1).reshape(shape).astype(np.float32)

    if style == "generative":
        return {"noise": ramp(2, 4), "label": np.arange(2)}
    if style == "burst":
        frames = np.stack([picture(file) for file in sorted(Path("photos/burst").iterdir())])
        return {"burst": (frames.transpose(0, 3, 1, 2)[None] / 2**14).astype(np.float32)}
    return {"image": ramp(1, 3, 8, 8)}


def output(model, style):
    given = model(*map(torch.from_numpy, inputs(style).values()))
    return (given[0] if isinstance(given, tuple) else given).numpy()


def run_folder(name):
    """The documented keys of `result.json`, and the weights that it names."""
    folder = Path("runs", name)
    result = json.loads((folder / "result.json").read_text())
    keys = ("status", "metric", "mode", "best_trial", "baseline", "facts", "objectives", "pareto", "ended_by")
    trial_keys = ("id", "status", "params", "steps", "error", "lineage", "stopped_by", "pruned")
    trial_keys += ("best", "last", "best_by_score", "weights", "checkpoints")
    seen = {key: result[key] for key in keys}
    seen["trials"] = [{key: trial[key] for key in trial_keys} for trial in result["trials"]]
    for trial in result["trials"]:
        assert all((folder / file).is_file() for file in trial["checkpoints"].values())
        for file in trial["weights"].values():
            seen[file] = safetensors.numpy.load_file(folder / file)
    return seen


def tracked(name):
    """A run's records in MLflow, without those that depend on the machine."""
    from mlflow import MlflowClient

    client, seen = MlflowClient(), {}
    result = json.loads(Path("runs", name, "result.json").read_text())
    ids = {trial["id"]: trial["mlflow_run_id"] for trial in result["trials"]}
    ids |= {"parent": result["mlflow_run_id"]} if len(ids) > 1 else {}
    runs = {
        run.info.run_id: run
        for run in client.search_runs([client.get_experiment_by_name(name).experiment_id])
    }
    assert sorted(runs) == sorted(ids.values())
    for trial, run_id in ids.items():
        run = runs[run_id]
        files = {
            file.path
            for path in (None, "weights", "checkpoints")
            for file in client.list_artifacts(run_id, path)
        }
        images = " ".join(file.path for file in client.list_artifacts(run_id, "images"))
        tags = ("raysr.status", "raysr.trial_id", "raysr.best_trial")
        seen[trial] = {
            "name": run.info.run_name,
            "status": run.info.status,
            "tags": {tag: run.data.tags[tag] for tag in tags if tag in run.data.tags},
            "child": run.data.tags.get("mlflow.parentRunId") == ids.get("parent", ""),
            "params": {
                key: value
                for key, value in run.data.params.items()
                if key.startswith(("swept.", "train.steps"))
            },
            "files": {file: True for file in files if "." in file},
            "pictured": sorted({int(step) for step in re.findall(r"\+step\+(\d+)", images)}),
            "metrics": {
                key: sorted([point.step, point.value] for point in client.get_metric_history(run_id, key))
                for key in run.data.metrics
                if key.startswith(("loss/", "lr/", "val/", "baseline/"))
            },
        }
    return seen


def predict(uri, style):
    from mlflow import pyfunc

    arrays = inputs(style)
    return pyfunc.load_model(uri).predict(arrays if len(arrays) > 1 else next(iter(arrays.values())))


def logged_model(name):
    from mlflow import MlflowClient

    run = raysr.open_run(f"runs/{name}").trials[0].mlflow_run_id
    return MlflowClient().get_run(run).data.tags["raysr.model_uri"]


def scores(arguments):
    return portable(json.loads(command(f"eval {arguments} --json")))


def open_run(name):
    result = raysr.open_run(f"runs/{name}")
    assert isinstance(result, raysr.Result) and result.name in repr(result)
    attributes = ("folder", "best_weights", "name", "status", "metric", "baseline", "best_trial")
    return {
        "attributes": portable({key: getattr(result, key) for key in attributes}),
        "trials": [
            [trial.id, trial.status, trial.steps, trial.params, trial.best] for trial in result.trials
        ],
        "table": portable(result.dataframe().dropna(axis="columns").to_dict("list")),
        "output": output(result.best_model(device="cpu", trust=[OWN_NETWORK]), name),
    }


def evaluate():
    pairs = "--hr photos/hr --lr photos/lr"
    shutil.copy("runs/module/t001/best.safetensors", "own.safetensors")
    command(f"eval own.safetensors {pairs}", status=2)
    seen = {
        "run": scores(f"runs/sr {pairs}"),
        "trial": scores("runs/graph/t001 --hr photos/hr"),
        "file": scores(f"runs/sr/t001/last.safetensors {pairs} --channel rgb --border 0"),
        "trusted": scores(f"own.safetensors {pairs} --trust {OWN_NETWORK}"),
        "bicubic": scores("bicubic --hr photos/hr --scale 2"),
        "several": scores(
            "runs/sr/t001/weights/step-000000004.safetensors runs/asha bicubic --hr photos/hr "
            f"--trust {OWN_NETWORK}"
        ),
        "burst": scores("runs/burst --hr photos/hr"),
        "burst options": scores("runs/burst --hr photos/hr --frames 2 --border 2"),
    }
    shown = [float(number) for number in re.findall(r"\d+\.\d+", command(f"eval runs/sr {pairs}"))]
    assert any(abs(number - seen["run"]["psnr"]) < 0.01 for number in shown)
    return seen


def upscale():
    command("upscale runs/sr photos/lr sr")
    command("upscale runs/graph photos/hr/cat.png tiled.tif --tile 16 --ensemble")
    command(f"upscale runs/module/t001/best.safetensors photos/lr/cat.png own.png --trust {OWN_NETWORK}")
    command("upscale runs/burst photos/burst burst")
    return {
        "sr": pictures("sr"),
        "tiled": picture("tiled.tif"),
        "own": picture("own.png"),
        **pictures("burst"),
    }


def export():
    import onnxruntime

    for suffix in ("safetensors", "pth", "onnx"):
        command(f"export runs/sr sr.{suffix}")
    command("export sr.pth again.safetensors weights_key=params")
    command(f"export runs/module/t001/best.safetensors own.pth --trust {OWN_NETWORK}")
    return {
        "safetensors": safetensors.numpy.load_file("sr.safetensors"),
        "pth": {key: value.numpy() for key, value in torch.load("own.pth")["params"].items()},
        "onnx": onnxruntime.InferenceSession("sr.onnx").run(["output"], {"input": inputs("sr")["image"]})[0],
        "scores": scores("sr.safetensors sr.pth again.safetensors --hr photos/hr"),
        "exported by the release": scores("exported.safetensors exported.pth --hr photos/hr"),
    }


def sample():
    command("sample runs/generative grid.png --count 4")
    command(f"sample runs/generative single --count 2 --seed 1 --class brick --trust {OWN_NETWORK}")
    return {"grid": picture("grid.png"), "single": pictures("single")}


def embed():
    Path("photos/classes/val/cat/broken.png").write_bytes(b"no image")
    command("embed runs/metric photos/classes/val all.npz", status=2)
    command(f"embed runs/metric photos/classes/val all.npz --skip-bad --batch-size 3 --trust {OWN_NETWORK}")
    command("embed runs/metric photos/hr/cat.png one.csv")
    arrays, row = np.load("all.npz"), list(csv.reader(Path("one.csv").read_text().splitlines()))[-1]
    return {key: arrays[key].tolist() for key in ("embeddings", "names", "classes")} | {
        "csv": [*row[:2], *map(float, row[2:])]
    }


def report():
    seen = {}
    for name in SWEEPS:
        command(f"report runs/{name}")
        rows = list(csv.DictReader(Path("runs", name, "trials.csv").read_text().splitlines()))
        assert "t003" in Path("runs", name, "report.html").read_text()
        best = raysr.load(f"runs/{name}/best.yml").values
        seen[name] = [[row["trial"] for row in rows], best["optimizers"]["generator"]["lr"], best["tune"]]
    result = raysr.open_run("runs/asha")
    for kind in ("curves", "parameters", "importance", "pareto"):
        try:
            seen[kind] = bool(result.plot(kind).axes)
        except raysr.InputError as error:
            seen[kind] = "needs" in str(error)
    return seen


def experiment_files():
    """The release's examples and BasicSR's option files resolve to the same values."""
    command("convert basicsr.yml seed=3 --out long.yml")
    command("convert basicsr.yml seed=3 -o short.yml")
    assert yaml.safe_load(command("convert basicsr.yml seed=3")) == yaml.safe_load(
        Path("long.yml").read_text()
    )
    files = [*Path("experiments").rglob("*.yml"), "basicsr.yml", "short.yml"]
    upgrade = ["resources.max_wait=30m"]
    former_search = {name: ["tune.scheduler=asha"] for name in ("graph", "real")}
    seen = {
        str(file): raysr.load(file, upgrade + former_search.get(Path(file).stem, [])).values for file in files
    }
    experiment = raysr.load(path="sr.yml", overrides=["name=one"])
    changed = experiment.with_overrides(overrides={"name": "two", "train.steps": 9})
    assert isinstance(changed, raysr.Experiment)
    seen["overridden"] = [[each.name, each.values["train"]["steps"]] for each in (experiment, changed)]
    seen["errors"] = [issubclass(raysr.InputError, ValueError), issubclass(raysr.RunError, RuntimeError)]
    return portable(seen)


def small_commands():
    assert raysr.__version__ in command("--version")
    command("check sr.yml train.steps=2")
    command("check sr.yml generator.num_faet=2", status=2)
    command("preview sr.yml seed=1 --count 1 -o one.png")
    command("preview sr.yml seed=1 --count 9 --out nine.png")
    assert picture("one.png").size < picture("nine.png").size
    assert "photos/train" in command("cache list")
    command("cache clear")
    assert "photos/train" not in command("cache list")
    command("init new")
    assert "burstnet" in command("list networks --style burst")
    assert all(name in command("list") for name in ("rrdbnet", "charbonnier", "ssim"))
    assert all(name in command("data fetch") for name in ("div2k", "div2k-x4", "benchmarks"))
    # These need a cluster, a download or a port. `--help` ends them once their options have been read.
    job = (
        "--address URL --include A --include B --env A --env B=1 --pip A --accept-changes --resume-from FILE"
    )
    for line in (
        "train sr.yml --address auto",
        "tune asha.yml a=1 --address auto --accept-changes --resume-from FILE --profile",
        f"submit asha.yml a=1 {job} --no-wait --no-sweep",
        "submit asha.yml --wait --sweep",
        "jobs --address URL",
        "jobs list --address URL",
        "jobs follow ID --address URL",
        "jobs stop ID --address URL",
        "ui runs --port 5001",
        "ui --uri URI",
        "data fetch div2k-x4 benchmarks --to DIR",
    ):
        assert "Usage" in command(f"{line} --help")
        command(f"{line} --no-such-option --help", status=2)
    return {str(file.relative_to("new")): True for file in Path("new").rglob("*.*")}


def continue_run(style):
    """Those that were not tracked are sent to MLflow whole, from their history files."""
    command(f"train {style}.yml --local tracking=true")
    return {
        "folder": run_folder(style),
        "mlflow": tracked(style),
        "model": predict(logged_model(style), style),
    }


def change_run():
    """A changed file is refused until the change is accepted."""
    command("train graph.yml --local train.steps=10", status=2)
    command("train graph.yml --local train.steps=10 --accept-changes --profile")
    assert Path("runs/graph/t001/profile/rank-0.json").is_file()
    longer = raysr.load("burst.yml", ["train.steps=10", "optimizers.generator.lr=3e-3"])
    raysr.run(longer, sweep=False, local=True, accept_changes=True)
    return {"graph": run_folder("graph"), "burst": run_folder("burst")}


def start_from_run():
    new_run = f"train sr.yml --local tracking=false {UPGRADE_STEPS}"
    command(f"{new_run} name=a --resume-from runs/sr/t001/checkpoints/step-000000004.pt")
    checkpoint = Path("runs/metric/t001/checkpoints/step-000000005.pt")
    raysr.run(
        raysr.load("metric.yml", {"name": "b", "train.ema_warmup": False}), local=True, resume_from=checkpoint
    )
    command(f"{new_run} name=c generator.weights=runs/sr/t001/best.safetensors")
    return {name: run_folder(name) for name in "abc"}


def stored_models():
    """The script's classes are known only from `definitions.pkl`, and the module from the model's copy."""
    (definitions,) = Path("runs").rglob("definitions.pkl")
    for module in ("raysr.losses.adversarial", "raysr.losses.penalties", "raysr.styles.metric.collectors"):
        assert module.encode() in definitions.read_bytes()
    Path("my_parts.py").unlink()
    return {
        "module": predict(logged_model("module"), "sr"),
        "script": predict(logged_model("own-sr"), "sr"),
        "registered": predict("models:/from-script/1", "sr"),
    }


def script():
    """One run is finished already, two are continued, and two are new."""
    from mlflow import MlflowClient

    seen = {}
    for style, (_, model) in run_script()["results"].items():
        seen[style] = run_folder(f"own-{style}") | {"output": output(model, style)}
    versions = MlflowClient().search_model_versions("name = 'from-script'")
    return seen | {"mlflow": tracked("own-sr"), "versions": len(versions)}


def ray_environment():
    """For a process of its own, whose Ray is told to stay on this machine."""
    home = Path.cwd().parent
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # with it, Ray asks no cloud metadata address
    settings = {
        "HOME": str(home),
        "PYTHONPATH": str(Path(raysr.__file__).parents[1]),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "off",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    return {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"} | settings


def continue_sweeps():
    subprocess.run([sys.executable, "sweeps.py"], env=ray_environment(), check=True)
    seen = {name: run_folder(name) for name in (*SWEEPS, "ray-parts")}
    return seen | {"program": json.loads(Path("seen.json").read_text()), "mlflow": tracked("asha")}


def by_name(*functions):
    return {function.__name__: function for function in functions}


QUICK = {f"open_{name}": partial(open_run, name) for name in (*STYLES, *SWEEPS)}
QUICK |= by_name(
    evaluate, upscale, sample, embed, experiment_files, small_commands, change_run, start_from_run
)
SLOW = by_name(export, report)
WITH_SERVICES = {f"continue_{style}": partial(continue_run, style) for style in STYLES}
WITH_SERVICES |= by_name(stored_models, script, continue_sweeps)
SCENARIOS = QUICK | SLOW | WITH_SERVICES
