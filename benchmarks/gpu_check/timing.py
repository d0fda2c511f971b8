"""Steps a second of raysr's whole loop, with its data, and of a bare loop on one batch in memory."""

import argparse
import gc
import tempfile
import time
import traceback
from pathlib import Path

import torch
import yaml
from torch.nn import functional as F

import raysr
from benchmarks.gpu_check.records import record
from benchmarks.gpu_check.report import NETWORKS
from raysr.records.reports import Logged, Started
from raysr.training.device.precision import DTYPES, configured_device
from raysr.training.device.world import World
from raysr.training.options import TrialOptions
from raysr.training.setup import TrialSetup
from raysr.training.trial import run_trial

DEVICE = torch.device("cuda", 0)
ROUNDS = 4
"""The first warms up, and the fastest of the others counts."""
# Six blocks, as Real-ESRGAN's small model has. The usual 23 take minutes to compile.
_RRDBNET = {"type": "rrdbnet", "num_feat": 64, "num_block": 6}
_GAN = {"discriminator": {"type": "unet", "num_feat": 64}}
SIZES = {
    "compact": {"generator": {"type": "compact", "num_feat": 64, "num_conv": 16}},
    "span": {"generator": {"type": "span", "feature_channels": 48}},
    "rrdbnet": {"generator": _RRDBNET},
    "esrgan": {"generator": _RRDBNET, **_GAN},
}
_TINY = {"num_feat": 4, "feature_channels": 4, "num_conv": 1, "num_block": 0}
_ADVERSARIAL_WEIGHT = 0.005


def load_experiment(name, folder, *, compiled, tiny):
    networks = {
        role: {key: _TINY.get(key, value) if tiny else value for key, value in section.items()}
        for role, section in SIZES[name].items()
    }
    losses = {"pixel": {"type": "l1"}}
    if "discriminator" in networks:
        losses["adversarial"] = {"type": "relativistic", "weight": _ADVERSARIAL_WEIGHT}
    batch, patch, steps = (2, 32, 1) if tiny else (16, 192, 15)
    train = {"steps": ROUNDS * steps, "log_every": steps, "validate_every": ROUNDS * steps}
    values = {
        "output": str(folder),
        "tracking": False,
        "scale": 4,
        "data": {"train": {"hr": "builtin:photos/train", "patch": patch}},
        **networks,
        "losses": losses,
        "train": train | {"batch_size": batch, "ema": 0.999, "compile": compiled},
    }
    (folder / f"{name}.yml").write_text(yaml.safe_dump(values))
    return raysr.load(folder / f"{name}.yml")


class Reports(list):
    """Stands in for the driver."""

    send = list.append

    def interrupted(self):
        return False

    def verdict(self):
        return "continue"


def time_raysr(experiment):
    """Its figures, and the `Started` report that says what it chose."""
    reports = Reports()
    run_trial(experiment, experiment.run_folder / "t001", World(DEVICE), reports, TrialOptions())
    started = next(report for report in reports if isinstance(report, Started))
    logs = [report.values for report in reports if isinstance(report, Logged)]
    best = max(logs[1:], key=lambda values: values["speed/samples_per_second"])
    return started, {
        "rate": best["speed/samples_per_second"] / experiment.config.train.batch_size,
        "settings": f"{started.precision}, {started.memory_format}",
        "data_share": f"{best['speed/data_share']:.0%}",
        "megabytes": round(logs[-1]["speed/peak_memory_mb"]),
    }


def time_bare(experiment, started):
    """The same networks, precision and format. No data, moving average, logging or check for NaN."""
    setup = TrialSetup.load(experiment, World(DEVICE), experiment.run_folder)
    setup.choices.memory_format = started.memory_format
    networks, (batch,) = setup.build().components.networks, next(setup.stream(position=0, loaders=0))
    step = _bare_step(networks, batch["lr"], batch["hr"], started.precision)
    steps, seconds = experiment.config.train.log_every, []
    with configured_device(DEVICE, experiment.config.train.deterministic):
        for _ in range(ROUNDS):
            torch.cuda.synchronize()
            began = time.perf_counter()
            for _ in range(steps):
                torch.compiler.cudagraph_mark_step_begin()
                step()
            torch.cuda.synchronize()
            seconds.append(time.perf_counter() - began)
    return {"rate": steps / min(seconds[1:])}


def _bare_step(networks, lr, hr, precision):
    generator, critic = networks["generator"], networks.get("discriminator")
    optimizers = {each: torch.optim.Adam(each.parameters(), 1e-4, fused=True) for each in networks.values()}
    scalers = {each: torch.amp.GradScaler(enabled=precision == "fp16") for each in networks.values()}

    def update(network, loss):
        scalers[network].scale(loss).backward()
        scalers[network].step(optimizers[network])
        scalers[network].update()
        optimizers[network].zero_grad()

    def step():
        with torch.autocast("cuda", DTYPES[precision]):
            output = generator(lr)
            loss = F.l1_loss(output, hr)
            if critic is not None:
                critic.requires_grad_(False)
                loss = loss + _ADVERSARIAL_WEIGHT * _relativistic(critic(output), critic(hr))
        update(generator, loss)
        if critic is not None:
            critic.requires_grad_(True)
            with torch.autocast("cuda", DTYPES[precision]):
                loss = _relativistic(critic(hr), critic(output.detach()))
            update(critic, loss)

    return step


def _relativistic(higher, lower):
    return (F.softplus(lower.mean() - higher).mean() + F.softplus(lower - higher.mean()).mean()) / 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", required=True)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()
    for network in NETWORKS:
        name, loop = f"{network} {'compiled' if options.compile else 'eager'}", "raysr"
        try:
            with tempfile.TemporaryDirectory() as folder:
                experiment = load_experiment(
                    network, Path(folder), compiled=options.compile, tiny=options.tiny
                )
                started, figures = time_raysr(experiment)
                record(options.records, kind="speed", name=f"{name} {loop}", **figures)
                loop = "bare"
                record(options.records, kind="speed", name=f"{name} {loop}", **time_bare(experiment, started))
        except Exception:
            record(options.records, kind="speed", name=f"{name} {loop}", error=traceback.format_exc()[-3000:])
        gc.collect()


if __name__ == "__main__":
    main()
