"""Run raysr and its peers in turn, and print medians, ranges and ratios."""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import torch

from benchmarks.speed import peer
from benchmarks.speed.measures import MEASURES, WITHOUT_BASICSR
from benchmarks.speed.session import Session


def folder(text):
    path = Path(text).expanduser().resolve()
    if not path.is_dir():
        raise argparse.ArgumentTypeError(f"{path} is not a folder")
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=folder, required=True, help="images, or folders `hr` and `lr` at x4")
    parser.add_argument("--val", type=folder, required=True, help="likewise, to score and tune on")
    parser.add_argument("--confirm", type=folder, required=True, help="likewise, only to score on")
    parser.add_argument("--only", nargs="+", choices=list(MEASURES), default=list(MEASURES))
    parser.add_argument("--rounds", type=int, default=3, help="repeats, and seeds")
    parser.add_argument("--steps", type=int, default=1000, help="of a full run; short ones are a share of it")
    parser.add_argument("--sweep-steps", type=int, help="of a full trial, if not --steps")
    parser.add_argument("--peer-lr", type=float, default=2e-3, help="used unless the sweep is measured")
    parser.add_argument("--peer-patches", type=int, nargs="+", default=[64, 96, 128, 192], help="to try")
    parser.add_argument("--further-trials", type=int, default=60, help="beyond two, against plain Tune")
    parser.add_argument("--at-once", type=int, nargs=2, default=[2, 12], help="trials, for the head's memory")
    parser.add_argument("--dashboard-port", type=int, default=8299, help="of the head that is started for it")
    options = parser.parse_args()
    if set(options.only) - WITHOUT_BASICSR and not peer.PYTHON.exists():
        parser.error("BasicSR is not installed. Run `make bench`, which installs it.")
    options.work = Path(tempfile.mkdtemp(prefix="raysr-bench-"))
    os.environ["RAYSR_CACHE"] = str(options.work / "cache")
    session = Session(options)
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    session.say(f"{session.cores} cores, {device}, torch {torch.__version__}; runs are in {options.work}")
    for name, measure in MEASURES.items():
        if name in options.only:
            measure(session)
    shutil.rmtree(options.work / "cache")
    print("\n| Measure | raysr | Against | Ratio |\n|---|---|---|---|", *session.rows, sep="\n")


if __name__ == "__main__":
    main()
