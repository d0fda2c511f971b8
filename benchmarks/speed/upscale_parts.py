"""`command|network WEIGHTS IN OUT`: prints the seconds of `raysr upscale` or its network, imports aside."""

import sys
import time
from pathlib import Path

import spandrel  # noqa: F401 (reading a .pth may import it)
import torch

import raysr
import raysr.model_api
from raysr.cli import main as run_command
from raysr.data.images.codec import read_image, to_float
from raysr.system.allocator import keep_freed_memory


def command(weights, source, target):
    sys.argv[1:] = ["upscale", weights, source, target]
    began = time.perf_counter()
    try:
        run_command()
    except SystemExit as end:
        if end.code:
            raise
    return time.perf_counter() - began


@torch.no_grad()
def network(weights, source, _target):
    """Whole images that are already on the device, in the faster layout, on all cores, after a warm-up."""
    keep_freed_memory()
    module = raysr.load_model(weights).to(memory_format=torch.channels_last)
    device = next(module.parameters()).device
    images = [
        to_float(read_image(file))[None].to(device, memory_format=torch.channels_last)
        for file in sorted(Path(source).iterdir())
    ]
    module(images[0]).sum().item()
    began = time.perf_counter()
    for image in images:
        output = module(image)
    output.sum().item()  # waits for a GPU
    return time.perf_counter() - began


if __name__ == "__main__":
    print({"command": command, "network": network}[sys.argv[1]](*sys.argv[2:]))
