"""The runner's own cost: against a plain Tune script, and on a cluster's head."""

import os
import runpy
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import torch

from benchmarks.speed import plain_tune
from benchmarks.speed.clock import read_ticks
from benchmarks.speed.process import ROOT, private_mb, run
from benchmarks.speed.rows import measure
from benchmarks.speed.session import changed, ratio, spread

FEW_TRIALS, TRAINING_IMAGES = 2, 16
WATCHED_SECONDS, PATIENCE_SECONDS = 10, 600


def add_options(parser):
    parser.add_argument("--further-trials", type=int, default=60, help="beyond two, against plain Tune")
    parser.add_argument("--at-once", type=int, nargs=2, default=[2, 12], help="trials, for the head's memory")
    parser.add_argument("--dashboard-port", type=int, default=8299, help="of the head that is started for it")


def tiny_sweep(session, trials):
    """What `plain_tune` trains. The images are few, since that script has no cache of them."""
    few = session.options.work / "few"
    if not few.exists():
        for side in ("hr", "lr"):
            (few / side).mkdir(parents=True)
            for file in sorted(Path(session.compact["data"]["train"][side]).iterdir())[:TRAINING_IMAGES]:
                (few / side / file.name).hardlink_to(file)
    space = {"optimizers.generator.lr": {"loguniform": [1e-4, 1e-2]}}
    return changed(
        session.compact,
        data__train={"hr": str(few / "hr"), "lr": str(few / "lr"), "patch": plain_tune.PATCH},
        generator={"type": "compact", "num_feat": plain_tune.FEATURES, "num_conv": 1},
        train={"steps": plain_tune.STEPS, "batch_size": plain_tune.BATCH, "validate_every": plain_tune.STEPS},
        train__ema=0,
        resources={"cpus_per_worker": 1, "gpus_per_worker": 0},
        tune={"trials": trials, "scheduler": "none", "space": space},
    )


def _both(session, trials):
    values = tiny_sweep(session, trials)
    folders = (Path(each["hr"]).parent for each in (values["data"]["train"], values["data"]["val"]["val"]))
    script = [sys.executable, "-m", plain_tune.__name__, *folders, values["tracking"]["uri"], trials]
    # Without this file in its home, Ray asks cloud metadata addresses where it runs.
    home = session.folder()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    quiet = {"HOME": str(home), "RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "off"}
    quiet |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "MLFLOW_DISABLE_TELEMETRY": "true"}
    return (
        session.raysr(values, clocked=False, watch_memory=True),
        run(script, home, env=quiet, watch_memory=True),
    )


@measure
def runner(session):
    more = session.options.further_trials
    session.raysr(changed(tiny_sweep(session, 1), tune=None), "--local", clocked=False)  # fills the cache
    rounds = [
        (_both(session, FEW_TRIALS), _both(session, FEW_TRIALS + more)) for _ in range(session.options.rounds)
    ]
    rows = {
        "Seconds for a sweep of two trials": (1, lambda few, many: few.seconds),
        "Seconds for each further trial": (3, lambda few, many: (many.seconds - few.seconds) / more),
        "Peak private MB, two trials": (0, lambda few, many: few.private_mb),
        f"Peak private MB, {FEW_TRIALS + more} trials": (0, lambda few, many: many.private_mb),
    }
    for title, (digits, figure) in rows.items():
        ours, theirs = ([figure(few[tool], many[tool]) for few, many in rounds] for tool in (0, 1))
        other, verdict = f"Plain Tune {spread(theirs, digits)}", f"{ratio(ours, theirs):.2f} times as much"
        session.row(title, spread(ours, digits), other, verdict)


class Sleeping(torch.nn.Module):
    """A network that needs no processor, so that many trials can run on a small machine."""

    def __init__(self, upscale=4):
        super().__init__()
        self.upscale = upscale
        self.gain = torch.nn.Parameter(torch.ones(1))

    def forward(self, image):
        time.sleep(0.2)
        return torch.nn.functional.interpolate(image, scale_factor=self.upscale) * self.gain


@contextmanager
def _cluster(session, cpus):
    """A head without CPUs and one worker node, on this machine."""
    script = runpy.run_path(str(ROOT / "cluster/local.py"))
    os.environ["PYTHONPATH"] = str(ROOT)  # for the workers
    cluster = script["start_head"](session.options.dashboard_port, session.folder())
    try:
        script["add_node"](cluster, cpus)
        yield cluster
    finally:
        cluster.shutdown()


def _head_with(session, trials):
    """The private MB of the head and the driver, and their share of a core, while all trials run."""
    values = changed(
        tiny_sweep(session, trials),
        generator={"type": f"{__name__}:Sleeping"},
        train={"steps": 100_000, "batch_size": 1, "log_every": 50, "validate_every": 1500},
    )
    file = session.write(values)
    with _cluster(session, trials) as cluster, (file.parent / "output.log").open("w") as log:
        command = [sys.executable, "-m", "raysr", "tune", file, "--address", cluster.gcs_address]
        driver = psutil.Popen(command, cwd=file.parent, stdout=log, stderr=subprocess.STDOUT)
        try:
            _wait_until_training(driver, file.parent, trials)
            started = (each.process.pid for kind in cluster.head_node.all_processes.values() for each in kind)
            roots = [driver, *map(psutil.Process, started)]
            family = [each for root in roots for each in (root, *root.children(recursive=True))]
            before = _processor_seconds(family)
            time.sleep(WATCHED_SECONDS)
            return sum(map(private_mb, roots)), (_processor_seconds(family) - before) / WATCHED_SECONDS
        finally:
            if driver.poll() is None:
                driver.send_signal(signal.SIGINT)
                driver.wait()


def _wait_until_training(driver, folder, trials):
    """Until each has taken steps enough to be past its rehearsal, and to have been sent to MLflow."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while sum(len(process[-1]) > 40 for process in read_ticks(folder)) < trials:
        if driver.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(
                f"the trials did not all start:\n{(folder / 'output.log').read_text()[-3000:]}"
            )
        time.sleep(1)


def _processor_seconds(processes):
    return sum(sum(each.cpu_times()[:2]) for each in processes if each.is_running())


@measure
def head(session):
    few, many = session.options.at_once
    (small, idle), (large, busy) = _head_with(session, few), _head_with(session, many)
    each = f"{(large - small) / (many - few):.1f} for each further one"
    session.row(
        f"The head's private MB, {many} trials at once", f"{large:,.0f}", f"{few}: {small:,.0f}", each
    )
    each = f"{(busy - idle) / (many - few):.2%} for each further one"
    session.row("The head's share of a core meanwhile", f"{busy:.1%}", f"{few}: {idle:.1%}", each)
