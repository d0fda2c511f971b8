"""`raysr upscale` against a plain script."""

import itertools
import sys
from pathlib import Path

from PIL import Image

from benchmarks.speed.process import run
from benchmarks.speed.rows import measure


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
