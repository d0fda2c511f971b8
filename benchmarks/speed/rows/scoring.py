"""`raysr eval` against its network alone, and against BasicSR's `test.py`."""

import json
import re
import sys

import numpy as np
import torch
import yaml
from PIL import Image

from benchmarks.speed import peer
from benchmarks.speed.photographs import mosaics
from benchmarks.speed.process import run
from benchmarks.speed.rows import measure, measure_with_basicsr
from benchmarks.speed.session import SCALE, ratio, spread
from raysr.data.images.resize import shrink_pixels


def add_options(parser):
    parser.add_argument("--scored", type=int, default=100, help="photographs, for `eval`")


def _photographs(session):
    """Of about 1024x700, in 25 sizes: as JPEG, and as PNG with their LR images."""
    sizes = [(1024, 652 + 4 * (index % 25)) for index in range(session.options.scored)]

    def write(folder):
        for name in ("JPEG", "PNG", "lr"):
            (folder / name).mkdir(parents=True)
        for index, image in enumerate(mosaics(session.options.train, sizes)):
            image.save(folder / f"JPEG/{index:03d}.jpg", quality=92)
            image.save(folder / f"PNG/{index:03d}.png", compress_level=3)
            Image.fromarray(shrink_pixels(np.asarray(image), SCALE)).save(folder / f"lr/{index:03d}.png")

    return session.kept("scored", (str(session.options.train), sizes), write)


@measure
def scoring(session):
    for kind in ("JPEG", "PNG"):
        arguments = [session.weights, _photographs(session) / kind, session.options.rounds]
        timed = run([sys.executable, "-m", "benchmarks.speed.timed_scoring", *arguments], session.folder())
        found = json.loads(timed.output.splitlines()[-1])
        for cache in ("empty", "filled"):
            session.row(
                f"Seconds for `eval` of {session.options.scored} photographs as {kind}, {cache} cache",
                spread(found[cache]),
                f"The network alone {spread(found['network'])}",
                f"{ratio(found[cache], found['network']):.2f} times as long",
            )


@measure_with_basicsr
def scoring_peer(session):
    """Whole processes on the same pairs, with an empty cache. Only raysr scores bicubic too."""
    photographs = _photographs(session)
    hr, lr = photographs / "PNG", photographs / "lr"
    ours, theirs = [], []
    for _ in range(session.options.rounds):
        folder = session.folder()
        command = [sys.executable, "-m", "raysr", "eval", session.weights, "--hr", hr, "--lr", lr, "--json"]
        ours.append(run(command, folder, env={"RAYSR_CACHE": str(folder / "cache")}))
        (folder / "options.yml").write_text(yaml.safe_dump(_peer_options(session, hr, lr), sort_keys=False))
        theirs.append(run([peer.PYTHON, "-m", "benchmarks.speed.peer_test", "-opt", "options.yml"], folder))
    scores, _ = json.JSONDecoder().raw_decode(ours[0].output, ours[0].output.index("{\n"))
    for name in ("psnr", "ssim"):
        printed = float(re.search(rf"# {name}: (\S+)", theirs[0].output)[1])
        assert abs(scores[name] - printed) <= 1e-4, f"{name} is {scores[name]}, and by BasicSR {printed}"
    ours, theirs = ([each.seconds for each in runs] for runs in (ours, theirs))
    session.row(
        f"Seconds for `eval` of {session.options.scored} pairs, whole process",
        spread(ours, 1),
        f"BasicSR's `test.py` {spread(theirs, 1)}",
        f"{ratio(theirs, ours):.1f}x",
    )


def _peer_options(session, hr, lr):
    paths = {"dataroot_gt": str(hr), "dataroot_lq": str(lr)}
    protocol = {"crop_border": SCALE, "test_y_channel": True}
    network = session.compact["generator"]
    return {
        "name": "peer",
        "model_type": "SRModel",
        "scale": SCALE,
        "num_gpu": int(torch.cuda.is_available()),
        "manual_seed": 0,
        "datasets": {
            "test": {"name": "test", "type": "PairedImageDataset", "io_backend": {"type": "disk"}, **paths}
        },
        "network_g": network | {"type": peer.NETWORKS[network["type"]], "upscale": SCALE},
        "path": {"pretrain_network_g": str(session.weights)},
        "val": {
            "save_img": False,
            "metrics": {name: {"type": f"calculate_{name}", **protocol} for name in ("psnr", "ssim")},
        },
    }
