"""`WEIGHTS HR ROUNDS`: prints as JSON the seconds that scoring takes in a process that has its imports."""

import contextlib
import io
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import torch

from raysr.cli import main as raysr
from raysr.data.pairs.config import PairsConfig
from raysr.data.pairs.datasets import ValPairs
from raysr.models.load import load_model


def seconds(action, *arguments):
    began = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        action(*arguments)
    return time.perf_counter() - began


def command(*words):
    try:
        raysr(list(map(str, words)))
    except SystemExit as ended:
        if ended.code:
            raise RuntimeError(f"raysr {words[0]} ended with {ended.code}") from None


@torch.no_grad()
def network_alone(model, images):
    for image in images:
        model.module(image)
    torch.get_device_module(model.device).synchronize()


def main(weights, hr, rounds, scratch):
    os.environ["RAYSR_CACHE"] = str(cache := scratch / "cache")
    (scratch / "one").mkdir()
    shutil.copy(min(Path(hr).iterdir()), scratch / "one")
    seconds(command, "eval", weights, "--hr", scratch / "one")  # for its imports
    model = load_model(weights)
    pairs = ValPairs(PairsConfig(hr=hr), scale=model.scale)
    images = [pairs[index].lr[None].to(model.device) for index in range(len(pairs))]
    del pairs
    found = {"network": [], "empty": [], "filled": []}
    for _ in range(int(rounds)):
        shutil.rmtree(cache)
        found["network"].append(seconds(network_alone, model, images))
        for state in ("empty", "filled"):
            found[state].append(seconds(command, "eval", weights, "--hr", hr))
    print(json.dumps(found))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(*sys.argv[1:], Path(folder))
