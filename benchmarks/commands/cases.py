"""The inputs, and the calls that are timed on them. Each runs in the folder of its style and size."""

import shlex
import tarfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import yaml

import raysr
from benchmarks.speed.photographs import mosaics
from raysr import cli

STYLES = ("sr", "graph", "burst", "generative", "metric")
SIZES = ("small", "large")
_EXPERIMENTS = Path(__file__).parents[2] / "experiments"
_TRIALS = {"small": 2, "large": 6}


class Case(NamedTuple):
    name: str
    call: Callable[[], object]
    times_networks: bool = True


def _main(words):
    try:
        cli.main(shlex.split(words))
    except SystemExit as ended:
        if ended.code:
            raise


def command(name, words="", **keys):
    return Case(f"`{name}`", partial(_main, f"{name.partition(' -')[0].partition(' .')[0]} {words}"), **keys)


def write_inputs(data, folder):
    """`data` has `bsds200`, `cifar5k.tar.gz` and `omniglot.tar.gz`."""
    for name in ("cifar5k", "omniglot"):
        with tarfile.open(data / f"{name}.tar.gz") as archive:
            archive.extractall(folder, filter="data")
    for name, sizes in {"small": [(320, 240)] * 3, "large": [(1920, 1080), (1080, 1920)] * 2}.items():
        for kind in ("hr", "lr", "bursts/shot"):
            (folder / name / kind).mkdir(parents=True)
        for index, image in enumerate(mosaics(data / "bsds200", sizes)):
            image.save(folder / name / f"hr/{index}.jpg", quality=92)
            image.reduce(4).save(folder / name / f"lr/{index}.png")
        width, height = (side // 8 for side in sizes[0])
        for frame in range(8):  # packed planes, as the Burst SR data sets have them
            planes = np.asarray(image.resize((width, height)).rotate(frame / 10))[..., [0, 1, 1, 2]]
            cv2.imwrite(str(folder / name / f"bursts/shot/im_raw_{frame:02d}.png"), planes * np.uint16(64))


def _values(style, size, data, inputs):
    """The style's example, cut to four steps. The small one keeps the data that comes with raysr."""
    values = yaml.safe_load((_EXPERIMENTS / f"{style}.yml").read_text())
    values.pop("tune", None)
    values["train"] = {
        "steps": 4,
        "validate_every": 4,
        "batch_size": values["train"]["batch_size"],
        "ema": 0.9,
    }
    values |= {"name": "run", "tracking": False}
    if style == "graph":
        values["steps"]["judge"]["after"] = values["steps"]["restore"]["losses"]["adversarial"]["after"] = 2
    for optimizer in values["optimizers"].values():
        optimizer.pop("schedule", None)
    if size == "small":
        return values
    sets = values["data"]
    if style == "generative":
        sets |= {"train": {"images": str(inputs / "cifar5k")}, "size": 16, "channels": 3}
        values["scoring"]["samples"] = 5000
    elif style == "metric":
        sets["train"] |= {"images": str(inputs / "omniglot/train")}
        sets |= {"val": {"test": {"images": str(inputs / "omniglot/test")}}, "size": 28}
    else:
        sets["train"]["hr"] = str(data / "bsds200")
        sets["val"] = {"photos": {"hr": str(inputs / "large/hr")}}
    return values


def style_cases(style, size, data, inputs, folder):
    values = _values(style, size, data, inputs)
    (folder / "run.yml").write_text(yaml.safe_dump(values, sort_keys=False))
    # A large sweep has more trials of the small example.
    sweep = _values(style, "small", data, inputs) | {"name": "sweep"}
    rate = f"optimizers.{next(iter(sweep['optimizers']))}.lr"
    sweep["tune"] = {"trials": _TRIALS[size], "space": {rate: {"loguniform": [1e-4, 1e-3]}}}
    sweep["train"]["batch_size"] //= 2
    (folder / "sweep.yml").write_text(yaml.safe_dump(sweep, sort_keys=False))

    yield command("preview", "run.yml -o preview.png")
    yield command("check", "run.yml")
    yield command("train --local", "run.yml --local")
    yield command("tune --local", "sweep.yml --local")
    yield command("eval", "runs/run")
    if style != "burst":
        other = "bicubic" if style in ("sr", "graph") else "runs/run/t001/last.safetensors"
        yield command("compare -o .html", f"runs/run {other} -o page.html")
    source = inputs / size / ("bursts" if style == "burst" else "lr")
    if style == "generative":
        yield command("sample", f"runs/run samples --count {100 if size == 'small' else 5000}")
    elif style == "metric":
        images = inputs / ("omniglot/test/Tagalog_character05" if size == "small" else "omniglot")
        yield command("embed", f"runs/run {images} embeddings.npz")
    else:
        yield command("upscale", f"runs/run {source} enlarged")
        yield Case("`raysr.upscale`", lambda: raysr.upscale("runs/run", source, "again"))
    yield command("export .zip", "runs/sweep bundle.zip")
    yield command("report", "runs/sweep")
    yield command("status", "runs/sweep")
    yield command("diff", "runs/run runs/sweep")
    yield Case("`raysr.run`", lambda: raysr.run(raysr.load("run.yml", ["name=again"]), local=True))
    yield Case("`raysr.evaluate`", lambda: raysr.evaluate("runs/run"))
    yield Case("`raysr.open_run`, `history`", lambda: raysr.open_run("runs/sweep").history())
    if size == "small":  # these read no data, and both sizes have nearly the same network
        yield command("export .safetensors", "runs/run model.safetensors")
        if style != "burst":
            yield command("export .onnx", "runs/run model.onnx", times_networks=False)
        yield command("blend", "runs/run runs/run blended.safetensors")
        yield Case("`raysr.load`", lambda: raysr.load("run.yml"))
        yield Case("`raysr.load_model`", lambda: raysr.load_model("runs/run"))
        yield Case("`raysr.export`", lambda: raysr.export("runs/run", "again.safetensors"))
    if style == "sr":  # these do the same for any style
        yield Case("`raysr.list_runs`", lambda: raysr.list_runs("runs"))
        yield Case("`raysr.build_tuner`", lambda: raysr.build_tuner(raysr.load("sweep.yml")))
        yield Case("`Result.plot`", lambda: raysr.open_run("runs/sweep").plot())
        yield command("trials add", f"runs/sweep {rate}=0.002")
        yield command("trials stop", f"runs/sweep t{_TRIALS[size] + 1:03d}")
    yield command("clean", "runs/run -y")


def shared_cases(size, data, inputs, folder):
    """The commands that know no style."""
    images = inputs / "small/hr" if size == "small" else data / "bsds200"
    (folder / "tars").mkdir()
    with tarfile.open(folder / "tars/0.tar", "w") as shard:
        for file in sorted(images.iterdir()):
            shard.add(file, file.name)
    yield command("data prepare", f"{images} prepared --min-side 128")
    yield command("data index", "tars")
    yield command("cache list")
    yield command("cache clear")
    if size == "small":
        yield command("init", "new")
        yield command("list")
        with tarfile.open(data.parent / "reference/community/option_files.tar.gz") as archive:
            options = archive.extractfile("./traiNNer-redux/Compact_fidelity.yml").read()
        (folder / "options.yml").write_bytes(options)
        yield command("convert", "options.yml --skip-unsupported")
