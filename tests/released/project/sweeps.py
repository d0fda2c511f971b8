"""A user's program on a Ray of their own: it continues three sweeps, and runs one of Ray Tune's parts."""

import json
import runpy
import sys
from pathlib import Path

import ray
from ray import tune

import raysr


class Listed(tune.search.Searcher):
    def __init__(self, rates):
        super().__init__()
        self.rates = iter(rates)

    def set_search_properties(self, metric, mode, config, **spec):
        return True

    def suggest(self, trial_id):
        return {"optimizers.generator.lr": next(self.rates)}

    def on_trial_complete(self, trial_id, result=None, error=False):
        pass


class Completions(tune.Callback):
    def __init__(self):
        self.trials = set()

    def on_trial_complete(self, iteration, trials, trial, **info):
        self.trials.add(str(trial))


def tune_command(*arguments):
    """`python -m raysr.tune`, in this process so that it shares the connection."""
    sys.argv[1:] = arguments
    try:
        runpy.run_module("raysr.tune", run_name="__main__")
    except SystemExit as ending:
        return ending.code


ray.init(address="local", num_cpus=1, include_dashboard=False, object_store_memory=200_000_000)

asha = raysr.run(raysr.load("asha.yml"), sweep=True, local=False, address=None)
halving = tune_command("halving.yml")
pbt = raysr.run(raysr.load("pbt.yml"))

completions = Completions()
tuner = raysr.build_tuner(
    raysr.load("asha.yml", ["name=ray-parts", "tracking=false", "tune.trials=2"]),
    param_space={"optimizers": {"generator": {"lr": tune.loguniform(1e-3, 0.5)}}},
    search_alg=Listed([0.002]),
    scheduler=tune.schedulers.ASHAScheduler(max_t=10, reduction_factor=2),
    callbacks=[completions],
    address=None,
    accept_changes=False,
)
grid = tuner.fit()

seen = {
    "ended": [asha.status, halving, pbt.status],
    "types": [isinstance(tuner, tune.Tuner), isinstance(grid, tune.ResultGrid)],
    "steps": [result.metrics["step"] for result in grid],
    "best rate": grid.get_best_result().config["optimizers.generator.lr"],
    "completed": sorted(completions.trials),
    "still connected": ray.is_initialized(),
}
Path("seen.json").write_text(json.dumps(seen))
ray.shutdown()
