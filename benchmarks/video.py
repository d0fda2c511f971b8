"""Trains lightvsr and its single-frame twin alike, and scores both and bicubic on other clips."""

import argparse
import time
from pathlib import Path

import raysr
from raysr.cli import main as raysr_command

EXAMPLE = Path(__file__).parents[1] / "experiments/video.yml"


def train(options, frames):
    """The run's folder."""
    overrides = {
        "name": f"frames-{frames}",
        "output": str(options.output.resolve()),
        "seed": options.seed,
        "tracking": False,
        "data.train.frames": frames,
        "data.train.hr": [str(video.resolve()) for video in options.videos],
        "data.train.shrink": 2,
        "data.train.photos": str(options.photos.resolve()),
        "train.steps": options.steps,
        "train.validate_every": options.steps,  # so that no checkpoint is chosen
    }
    began = time.process_time()
    result = raysr.run(raysr.load(EXAMPLE, overrides), local=True)
    if result.status != "finished":
        raise SystemExit(f"{result.name} has {result.status}")
    print(f"{result.name}: {time.process_time() - began:.0f} s of processor time", flush=True)
    return str(options.output / result.name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=Path, nargs="+", required=True, help="to train on, at half size")
    parser.add_argument("--photos", type=Path, required=True, help="a folder, to train on as moving crops")
    parser.add_argument(
        "--test", type=Path, required=True, help="a folder with a folder of frames for each clip"
    )
    parser.add_argument("--output", type=Path, default=Path("runs/bench-video"))
    parser.add_argument("--frames", type=int, default=7)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    runs = [train(options, frames) for frames in (1, options.frames)]
    protocol = ["--set", str(options.test), "--channel", "y", "--border", "0"]
    raysr_command(["compare", "bicubic", *runs, *protocol])


if __name__ == "__main__":
    main()
