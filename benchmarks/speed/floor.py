"""What raysr's parts do without the rest: `bare FILE` trains on one batch, `load FILE` only loads."""

import sys
import time

import torch

import raysr
from benchmarks.speed.clock import Clock
from raysr.models.load import default_device
from raysr.system.allocator import keep_freed_memory
from raysr.training.device.precision import configure_device
from raysr.training.device.world import World
from raysr.training.setup import TrialSetup


def bare(setup):
    """With raysr's memory format, precision and allocator settings, so that only its loop is compared."""
    device, config, clock = setup.world.device, setup.experiment.config, Clock()
    configure_device(device, deterministic=False)
    style, (batch,) = setup.build(), next(setup.stream(position=0, loaders=0))
    optimizer = torch.optim.Adam(style.generator.parameters(), 1e-3, fused=True)
    for _ in range(config.train.total_steps):
        clock.tick()
        with style.generator_updater.autocast():
            loss = torch.nn.functional.l1_loss(style.generator(batch["lr"]), batch["hr"])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def load(setup):
    batches, began = setup.stream(position=0, loaders=0), time.process_time()
    while time.process_time() - began < 3:
        next(batches)
    print(batches.position / (time.process_time() - began))


if __name__ == "__main__":
    keep_freed_memory()
    experiment = raysr.load(sys.argv[2])
    {"bare": bare, "load": load}[sys.argv[1]](
        TrialSetup.load(experiment, World(default_device()), experiment.run_folder)
    )
