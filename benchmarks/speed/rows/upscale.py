"""`raysr upscale` against a plain script."""

import itertools
import shutil
import sys
from pathlib import Path

from PIL import Image

from benchmarks.speed.process import run
from benchmarks.speed.rows import measure
from benchmarks.speed.session import ratio, spread
from raysr.data.images.formats import EXTENSIONS

_FOLDER_PROGRAMS = {
    "network": ["benchmarks.speed.upscale_parts", "network"],
    "command": ["benchmarks.speed.upscale_parts", "command"],
    "process": ["raysr", "upscale"],
    "plain": ["benchmarks.speed.plain_upscale_folder"],
}


def add_options(parser):
    parser.add_argument("--upscaled", type=int, default=200, help="training images in the upscaled folder")


@measure
def upscale_folder(session):
    """Against the network alone without imports, and against a plain script as whole processes."""
    given = session.options.train / "hr" if (session.options.train / "hr").is_dir() else session.options.train
    files = sorted(file for file in given.iterdir() if file.suffix.lower() in EXTENSIONS)
    files, source = files[: session.options.upscaled], session.folder()
    for file in files:
        shutil.copy(file, source)
    seconds, megabytes = {name: [] for name in _FOLDER_PROGRAMS}, {}
    for _, (name, program) in itertools.product(range(session.options.rounds), _FOLDER_PROGRAMS.items()):
        done = run([sys.executable, "-m", *program, session.weights, source, "out"], session.folder())
        seconds[name].append(
            float(done.output.split()[-1]) if name in ("network", "command") else done.seconds
        )
        if name != "network":
            megabytes[name] = sum(file.stat().st_size for file in (done.folder / "out").iterdir()) / 1e6
            shutil.rmtree(done.folder / "out")
    network, command, process, plain = seconds.values()
    session.row(
        f"Seconds to upscale {len(files)} photographs x4, imports aside",
        spread(command, 1),
        f"Network alone {spread(network, 1)}",
        f"{ratio(command, network):.2f} times as long",
    )
    verdict = f"{ratio(plain, process):.1f}x"
    session.row(
        "The same as a whole process", spread(process, 1), f"Plain script {spread(plain, 1)}", verdict
    )
    session.row("Their MB of PNG", f"{megabytes['process']:,.0f}", f"Plain script {megabytes['plain']:,.0f}")


@measure
def upscale(session):
    """One run of each, as whole processes. The photograph is a mosaic of the training images."""
    weights, photograph = session.weights, Image.new("RGB", (6000, 4000))
    files = itertools.cycle(sorted(Path(session.compact["data"]["train"]["hr"]).iterdir()))
    for corner in itertools.product(range(0, 6000, 320), range(0, 4000, 320)):
        photograph.paste(Image.open(next(files)).crop((0, 0, 320, 320)), corner)
    photograph.save(source := session.folder() / "photograph.jpg", quality=92)
    ours, theirs = (
        run([sys.executable, "-m", *program, weights, source, "out.png"], session.folder(), watch_memory=True)
        for program in (["raysr", "upscale"], ["benchmarks.speed.plain_upscale"])
    )
    other, verdict = f"Plain script {theirs.seconds:.0f}", f"{theirs.seconds / ours.seconds:.1f}x"
    session.row("Seconds to upscale 24 megapixels x4", f"{ours.seconds:.0f}", other, verdict)
    session.row("Their private MB", f"{ours.private_mb:,.0f}", f"Plain script {theirs.private_mb:,.0f}")
    for each in (ours, theirs):
        (each.folder / "out.png").unlink()
