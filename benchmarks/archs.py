"""Converts traiNNer-redux's templates with `--archs`, and trains the smallest member of each family.

    python -m benchmarks.archs path/to/traiNNer-redux [--templates DIR] [--only NAME...]

This runs the repository's architecture files. A family is one such file. Each trains two steps on tiny
patches, validates, and must give that score again in `eval`. It exits with 1 if any does not.
"""

import argparse
import contextlib
import io
import logging
import os
import sys
import tempfile
import time
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from skimage import data

import raysr
from raysr.errors import InputError
from raysr.experiment.load import Experiment

FRAMES = 5
SIZES = ((16, 1), (32, 1), (16, 2), (64, 1))
"""The low-resolution patch and the batch. The next is tried if a network refuses one."""


def convert(files: list[Path], repository: Path) -> dict[str, dict[str, Path]]:
    """For each architecture file, a template for each of its networks."""
    families: dict[str, dict[str, Path]] = defaultdict(dict)
    refusals: Counter[str] = Counter()
    for file in files:
        try:
            path, _, name = raysr.load(file, archs=repository).config.generator.type.partition(":")
        except InputError as error:
            refusals[str(error).replace(str(file), file.name.partition("_")[0])[:300]] += 1
            continue
        if file.stem.endswith("_fidelity") and "_OTF_" not in file.stem:
            families[Path(path).stem][name] = file
    print(f"{len(files) - refusals.total()} of {len(files)} templates convert")
    for message, count in refusals.items():
        print(f"  {count} x {message}")
    return families


def size_of(file: Path, repository: Path) -> int:
    config = raysr.load(file, archs=repository).config
    try:
        with torch.device("meta"):
            network = config.generator.build(scale=config.scale)
    except (InputError, RuntimeError):  # it reads a tensor's values as it is built
        network = config.generator.build(scale=config.scale)
    return sum(each.numel() for each in network.parameters())


def write_set(photo: np.ndarray, folder: Path, side: int, scale: int, *, clip: bool) -> dict[str, str]:
    """One image, or a clip that pans over the photograph."""
    for frame in range(FRAMES if clip else 1):
        picture = Image.fromarray(photo[32:, 128 + 2 * frame :][: side * scale, : side * scale])
        for kind, image in {"hr": picture, "lr": picture.reduce(scale)}.items():
            (place := folder / kind / ("pan" if clip else "")).mkdir(parents=True, exist_ok=True)
            image.save(place / f"{frame:03}.png")
    return {kind: str(folder / kind) for kind in ("hr", "lr")}


def tiny(file: Path, repository: Path, side: int, batch: int) -> Experiment:
    config = raysr.load(file, archs=repository).config
    has_clips = config.data.clips is not None
    training, scored = (
        write_set(photo, Path(f"{file.stem}-{side}", name), side, config.scale, clip=has_clips)
        for name, photo in {"train": data.astronaut(), "val": data.coffee()}.items()
    )
    changes = {f"data.train.{key}": folder for key, folder in training.items()} | {
        "name": f"{file.stem}-{side}-{batch}",
        "data.train.patch": side * config.scale,
        "data.val": {"val": scored | ({"clips": True, "middle_only": True} if has_clips else {})},
        "train.steps": 2,
        "train.validate_every": 2,
        "train.batch_size": batch,
        "train.accumulate": 1,
        "train.precision": "fp32",
        "tracking": False,
        "resources": None,
    }
    if file.name.startswith("ESCRealM"):  # its other kinds of attention need a GPU
        changes |= {"generator.attn_type": "Naive", "generator.n_blocks": 1}
    return raysr.load(file, changes, archs=repository)


def scores(experiment: Experiment) -> tuple[float, float]:
    """The PSNR of the validation, and that of `eval`."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        result = raysr.run(experiment, local=True)
        if result.status == "interrupted":
            raise KeyboardInterrupt
        if result.status != "finished":
            raise RuntimeError(f"the run has {result.status}: {result.trials[0].error}")
        again = raysr.evaluate(str(experiment.run_folder))
    return float(result.history()["val/val/psnr"].dropna().iloc[-1]), again["psnr"]


def try_family(members: dict[str, Path], repository: Path) -> tuple[bool, str]:
    try:
        name = min(members, key=lambda each: size_of(members[each], repository) if len(members) > 1 else 0)
    except InputError as error:
        return False, str(error)
    for side, batch in SIZES:
        try:
            validated, evaluated = scores(tiny(members[name], repository, side, batch))
        except Exception as error:
            failure = f"{name}: {type(error).__name__}: {error!s:.400}"
        else:
            return abs(
                validated - evaluated
            ) < 1e-4, f"{name}, {batch} x {side} px: {validated:.4f} {evaluated:.4f} dB"
    return False, failure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("repository", type=lambda path: Path(path).absolute())
    parser.add_argument("--templates", type=Path, help="default: its options/_templates/train")
    parser.add_argument("--only", nargs="+", default=[""], help="the beginnings of the templates' names")
    given = parser.parse_args()
    templates = (given.templates or given.repository / "options/_templates/train").absolute()
    files = [file for file in sorted(templates.rglob("*.yml")) if file.name.startswith(tuple(given.only))]
    if not files:
        parser.error(f"there are no such templates in {templates}")
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    passed = 0
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["XDG_STATE_HOME"] = scratch
        families = convert(files, given.repository)
        for family, members in families.items():
            start = time.process_time()
            is_same, outcome = try_family(members, given.repository)
            passed += is_same
            spent = time.process_time() - start
            print(f"{'ok  ' if is_same else 'FAIL'} {family:22} {spent:4.0f} s  {outcome}", flush=True)
    print(f"{passed} of {len(families)} families train, validate and give the same score in eval")
    sys.exit(passed < len(families))


if __name__ == "__main__":
    main()
