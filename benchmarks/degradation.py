"""raysr's Real-ESRGAN degradation against BasicSR's: statistics, CPU time, and what a network learns.

Exits with 1 if a statistic differs, if raysr is slower, or if the trained network is no better.
"""

import argparse
import itertools
import json
import math
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy import stats

from benchmarks.speed import peer
from benchmarks.speed.process import ROOT, run
from raysr.data.degradation.config import Degradation
from raysr.data.degradation.filtering import sharpen
from raysr.data.images.codec import encode_png, read_image
from raysr.data.images.resize import resize_bicubic
from raysr.data.pairs.config import TrainPairsConfig
from raysr.data.pairs.degraded import DegradedTrainPairs

SCALE, PATCH, CROP, BATCH = 4, 256, 400, 12  # Real-ESRGAN's
BANDS = (0.0, 0.125, 0.25, 0.375, 0.5)  # cycles per LR pixel
# With seven statistics, equal distributions fail these about once in forty seeds.
LARGEST_Z, SMALLEST_P = 3.0, 0.001
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


def write_crops(source, folder):
    """Both tools get the same 400-pixel squares, as Real-ESRGAN prepares its data."""
    folder.mkdir()
    for file in sorted(source.iterdir()):
        pixels = read_image(file)[:CROP, :CROP]
        missing = [(0, CROP - side) for side in pixels.shape[:2]]
        padded = np.pad(pixels, [*missing, (0, 0)], mode="reflect")
        Image.fromarray(padded).save(folder / f"{file.stem}.png", compress_level=1)
    return folder


def by_basicsr(options, images, samples, batch_size, sharpener="opencv"):
    out = options.work / "peer.pt"
    command = [options.peer, "-m", "benchmarks.degradation_peer", images, samples, batch_size, sharpener, out]
    run(command, options.work, env=ONE_THREAD)
    return torch.load(out, weights_only=True)


def by_raysr(images, samples, patch=PATCH):
    """Timed as BasicSR is, from loaded crops to LR and a sharpened target, but with the kernels' drawing."""
    config = TrainPairsConfig(hr=str(images), patch=patch, rotate=False)
    source = DegradedTrainPairs(config, Degradation(), scale=SCALE, channels=3, seed=0)
    lr, hr, seconds = [], [], 0.0
    for first in range(0, samples, BATCH):
        positions = range(first, min(first + BATCH, samples))
        batch = {"hr": source.batch(positions)["hr"] / 255}
        began = time.process_time()
        batch = source.apply(batch, source.plan(positions))
        sharpen(batch["hr"][..., :PATCH, :PATCH])
        seconds += time.process_time() - began
        lr.append((batch["lr"] * 255).round().byte())
        hr.append((batch["hr"] * 255).round().byte())
    return {"lr": torch.cat(lr), "hr": torch.cat(hr), "seconds": seconds / samples}


def band_power(images):
    """In decibels, for each image and band."""
    side = images.shape[-1]
    grey, window = images.mean(1), torch.hann_window(side)
    power = torch.fft.fft2((grey - grey.mean((1, 2), keepdim=True)) * window * window[:, None]).abs() ** 2
    radius = torch.hypot(torch.fft.fftfreq(side), torch.fft.fftfreq(side)[:, None])
    rings = [(radius > low) & (radius <= high) for low, high in itertools.pairwise(BANDS)]
    return torch.stack([10 * (power[:, ring].mean(1) + 1e-3).log10() for ring in rings], dim=1)


def statistics_of(made):
    """Each sample's figures, against its clean LR image."""
    lr = made["lr"].float()
    clean = torch.stack([resize_bicubic(hr.float(), 1 / SCALE).clamp(0, 255) for hr in made["hr"]])
    error = lr - clean
    diagonal = (lr[..., ::2, ::2] - lr[..., 1::2, ::2] - lr[..., ::2, 1::2] + lr[..., 1::2, 1::2]) / 2
    gains = band_power(lr) - band_power(clean)
    return {
        "PSNR against the clean LR image, dB": 10 * (255**2 / error.square().mean((1, 2, 3))).log10(),
        "Noise in the finest diagonal detail, levels": diagonal.abs().mean((1, 2, 3))
        * math.sqrt(math.pi / 2),
        "Error in colour, levels": (error - error.mean(1, keepdim=True)).std((1, 2, 3)),
        **{f"Power up to {edge} cycles a pixel, dB": gains[:, band] for band, edge in enumerate(BANDS[1:])},
    }


def compare_statistics(options):
    # Batches of one, since BasicSR resizes a whole batch alike and the samples would not be independent.
    theirs = statistics_of(by_basicsr(options, options.crops, options.samples, 1))
    ours = statistics_of(by_raysr(options.crops, options.samples))
    print(f"\n| Mean and deviation of {options.samples} samples | raysr | BasicSR | z | KS p |")
    print("|---|---|---|---|---|")
    agreeing = True
    for name, mine in ours.items():
        z = stats.ttest_ind(mine, theirs[name], equal_var=False).statistic
        p = stats.ks_2samp(mine, theirs[name]).pvalue
        cells = [f"{values.mean():.2f} ± {values.std():.2f}" for values in (mine, theirs[name])]
        print(f"| {name} | {' | '.join(cells)} | {z:.1f} | {p:.2f} |")
        agreeing &= abs(z) < LARGEST_Z and p > SMALLEST_P
    return agreeing


def compare_speed(options):
    samples = options.batches * BATCH
    theirs = {
        "BasicSR": by_basicsr(options, options.crops, BATCH, BATCH, "torch")["seconds"],
        "BasicSR, sharpening by OpenCV": by_basicsr(options, options.crops, samples, BATCH)["seconds"],
    }
    # raysr degrades the patch and 32 pixels more.
    patches = {"raysr": PATCH, "raysr, made to degrade 400 pixels a side too": CROP - 32}
    ours = {name: by_raysr(options.crops, samples, patch)["seconds"] for name, patch in patches.items()}
    print(f"\n| Batches of {BATCH}, one thread | CPU ms a sample |\n|---|---|")
    for name, seconds in (theirs | ours).items():
        print(f"| {name} | {1000 * seconds:.1f} |")
    return max(ours.values()) < min(theirs.values())


def compare_learning(options):
    crops = write_crops(options.val, options.work / "val")
    made = by_basicsr(options, crops, 2 * len(list(crops.iterdir())), 1)
    for side in ("lr", "hr"):
        (options.work / side).mkdir()
        for index, image in enumerate(made[side]):
            (options.work / side / f"{index:03d}.png").write_bytes(encode_png(image / 255))
    sets = {
        "degraded": {"hr": str(options.val), "degradation": {}},
        "degraded-by-basicsr": {"hr": str(options.work / "hr"), "lr": str(options.work / "lr")},
        "clean": {"hr": str(options.val)},
    }
    scores = {}
    for name, degradation in {"degradation": "{}", "bicubic": "null"}.items():
        overrides = [
            f"name={name}",
            f"data.train.hr={options.train}",
            f"data.train.degradation={degradation}",
            f"data.val={json.dumps(sets)}",
            f"train.steps={options.steps}",
            f"train.validate_every={options.steps}",
            *("tune=null", "tracking=false", "resources.cpus_per_worker=1"),
        ]
        command = [sys.executable, "-m", "raysr", "train", "--local", ROOT / "experiments/real.yml"]
        run([*command, *overrides], options.work, env=ONE_THREAD)
        result = json.loads((options.work / "runs" / name / "result.json").read_text())
        scores["Bicubic enlargement"] = result["baseline"]
        scores[f"Trained on {name}"] = result["trials"][0]["last"]
    print(f"\n| PSNR after {options.steps} steps | {' | '.join(sets)} |\n|---|---|---|---|")
    for name, row in scores.items():
        cells = [format(row[f"{one}/psnr"], ".2f") for one in sets]
        print(f"| {name} | {' | '.join(cells)} |")
    ours, plain = scores["Trained on degradation"], scores["Trained on bicubic"]
    return all(ours[f"{one}/psnr"] > plain[f"{one}/psnr"] for one in sets if one != "clean")


MEASURES = {"statistics": compare_statistics, "speed": compare_speed, "learning": compare_learning}


def main():
    def path(text):
        return Path(text).expanduser().absolute()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=path, required=True, help="a folder of photographs")
    parser.add_argument("--val", type=path, required=True, help="another, to score on")
    parser.add_argument("--only", nargs="+", choices=list(MEASURES), default=list(MEASURES))
    parser.add_argument("--samples", type=int, default=1500, help="for the statistics")
    parser.add_argument("--batches", type=int, default=5, help="that are timed; of plain BasicSR, one")
    parser.add_argument("--steps", type=int, default=600, help="of each training run")
    parser.add_argument("--peer", type=path, default=peer.PYTHON, help="a Python that has basicsr 1.4.2")
    options = parser.parse_args()
    if not options.peer.exists():
        parser.error("BasicSR is not installed. Run `make bench-degradation`, which installs it.")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory(prefix="raysr-bench-") as work:
        options.work = Path(work)
        os.environ["RAYSR_CACHE"] = str(options.work / "cache")
        options.crops = write_crops(options.train, options.work / "crops")
        missed = [name for name, measure in MEASURES.items() if name in options.only and not measure(options)]
    if missed:
        sys.exit(f"\nMissed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
