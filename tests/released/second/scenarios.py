"""What a user does with what 2223397 was the first to store, through public names and commands alone."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch

import raysr
from tests.released.scenarios import by_name, command, inputs, portable, ray_environment, run_folder, scores

HERE = Path(__file__).parent
RUNS = ("chain", "staged", "grown", "scored", "nested", "denoiser")
OWN_CODE = ("my_style:Denoiser", "my_scores:worst_pixel")


def output(model):
    return model(torch.from_numpy(inputs("sr")["image"])).numpy()


def open_stored(name):
    result = raysr.open_run(f"runs/{name}")
    attributes = ("folder", "best_weights", "name", "status", "metric", "baseline", "best_trial")
    status = json.loads(command(f"status runs/{name} --json"))
    return {
        "attributes": portable({key: getattr(result, key) for key in attributes}),
        "trials": [[each.id, each.status, each.steps, each.params, each.best] for each in result.trials],
        "status": {key: status[key] for key in ("status", "best_score", "steps", "done_trials")},
        "output": output(result.best_model(trust=OWN_CODE)),
    }


def use_stages():
    command("blend runs/chain/psnr runs/chain blended.safetensors --weight 0.25")
    return {
        "stages": [[name, stage.status] for name, stage in raysr.open_run("runs/chain").stages.items()],
        "own sets": scores("runs/chain/gan"),
        "whole": scores("runs/chain --hr photos/hr"),
        "blended": output(raysr.load_model("blended.safetensors")),
    }


def use_added_metrics():
    return scores(f"runs/scored --trust {OWN_CODE[1]}")


def repeat_finished_stages():
    command("train chain.yml --local")
    return {stage: run_folder(f"chain/{stage}") for stage in ("psnr", "gan")}


def go_on(name):
    command(f"train {name}.yml --local")
    return run_folder(name)


def history(run_id, prefixes):
    from mlflow import MlflowClient

    client = MlflowClient()
    keys = (key for key in client.get_run(run_id).data.metrics if key.startswith(prefixes))
    return {key: sorted([at.step, at.value] for at in client.get_metric_history(run_id, key)) for key in keys}


def go_on_with_own_style():
    folder = go_on("denoiser")
    run_id = raysr.open_run("runs/denoiser").trials[0].mlflow_run_id
    return {"folder": folder, "mlflow": history(run_id, ("callbacks/", "loss/", "val/"))}


def go_on_in_stages():
    """The sweep has finished, its winner was interrupted, and the GAN has not begun."""
    from mlflow import MlflowClient

    command("train staged.yml --local")
    client, stages = MlflowClient(), raysr.open_run("runs/staged").stages
    runs = client.search_runs([client.get_experiment_by_name("staged").experiment_id])
    return {stage: run_folder(f"staged/{stage}") for stage in stages} | {
        "runs": sorted([run.data.tags["raysr.stage"], run.info.run_name, run.info.status] for run in runs),
        "long": history(stages["long"].trials[0].mlflow_run_id, ("loss/", "val/")),
    }


def stored_style():
    """The style is known only from `definitions.pkl`, which names raysr's modules as they then were."""
    from mlflow import pyfunc

    return pyfunc.load_model("script-model").predict(np.array([[1], [2]], np.float32)).tolist()


def grow_again():
    """The value of an excluded trial comes back, and its second seed is added."""
    space = "tune.space={optimizers.generator.lr: {grid: [2e-3, 5e-3, 1e-2]}}"
    line = [sys.executable, "-m", "raysr", "tune", "grown.yml", space, "--accept-changes"]
    subprocess.run(line, env=ray_environment(), check=True)
    result = json.loads(Path("runs/grown/result.json").read_text())
    excluded = [trial["excluded"] for trial in result["trials"]]
    return run_folder("grown") | {"settings": result["settings"], "excluded": excluded}


QUICK = {f"open_{name}": partial(open_stored, name) for name in RUNS}
QUICK |= {f"go_on_{name}": partial(go_on, name) for name in ("scored", "nested")}
QUICK |= by_name(use_stages, use_added_metrics)
SLOW = by_name(repeat_finished_stages)
SCENARIOS = QUICK | SLOW | by_name(go_on_with_own_style, go_on_in_stages, stored_style, grow_again)
