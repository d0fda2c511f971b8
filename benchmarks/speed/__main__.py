"""Run raysr and its peers in turn, and print medians, ranges and ratios."""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import torch

from benchmarks.speed import peer, rows
from benchmarks.speed.session import Session


def folder(text):
    path = Path(text).expanduser().resolve()
    if not path.is_dir():
        raise argparse.ArgumentTypeError(f"{path} is not a folder")
    return path


def main():
    files = rows.import_all()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=folder, required=True, help="images, or folders `hr` and `lr` at x4")
    parser.add_argument("--val", type=folder, required=True, help="likewise, to score and tune on")
    parser.add_argument("--confirm", type=folder, required=True, help="likewise, only to score on")
    parser.add_argument("--only", nargs="+", choices=list(rows.MEASURES), default=list(rows.MEASURES))
    parser.add_argument("--rounds", type=int, default=3, help="repeats, and seeds")
    parser.add_argument("--steps", type=int, default=1000, help="of a full run; short ones are a share of it")
    parser.add_argument("--keep", type=Path, help="a folder for what a later call need not make again")
    for file in files:
        if hasattr(file, "add_options"):
            file.add_options(parser)
    options = parser.parse_args()
    if set(options.only) & rows.NEED_BASICSR and not peer.PYTHON.exists():
        parser.error("BasicSR is not installed. Run `make bench`, which installs it.")
    options.work = Path(tempfile.mkdtemp(prefix="raysr-bench-"))
    options.keep = options.keep.resolve() if options.keep else options.work
    options.keep.mkdir(parents=True, exist_ok=True)
    os.environ["RAYSR_CACHE"] = str(options.keep / "cache")
    session = Session(options)
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    session.say(f"{session.cores} cores, {device}, torch {torch.__version__}; runs are in {options.work}")
    for name, measure in rows.MEASURES.items():
        if name in options.only:
            measure(session)
    shutil.rmtree(options.work / "cache", ignore_errors=True)
    print("\n| Measure | raysr | Against | Ratio |\n|---|---|---|---|", *session.rows, sep="\n")


if __name__ == "__main__":
    main()
