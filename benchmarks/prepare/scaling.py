"""The time of `data prepare` on piles of several sizes, of which a fifth are copies."""

import resource
import time
from pathlib import Path

import cv2
import numpy as np

from benchmarks.prepare.command import prepare

SIDE, COPY_EVERY = 48, 5
# The images are small, so that the work that could grow faster than their number is not hidden by decoding.
FLAGS = ("--keep", "poor", "--val", "0.05")


def write_pile(pile: Path, first: int, last: int) -> None:
    """Clouds of noise. Every fifth is the one before it, shrunk and recompressed."""
    random = np.random.default_rng(first)
    for number in range(first, last):
        if number % COPY_EVERY < COPY_EVERY - 1:
            pixels = cv2.resize(random.integers(0, 256, (12, 12, 3), np.uint8), (SIDE, SIDE))
        else:
            pixels = cv2.resize(pixels, (SIDE - 8, SIDE - 8), interpolation=cv2.INTER_AREA)
        folder = pile / f"{number // 1000:03d}"
        folder.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / f"{number}.jpg"), pixels, [cv2.IMWRITE_JPEG_QUALITY, 90])


def timed(pile: Path, out: Path) -> tuple[float, float, list[dict[str, str]]]:
    """Seconds, and processor seconds of all its processes."""
    began, used = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    rows = prepare(pile, out, *FLAGS)
    return time.monotonic() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used, rows


def report(options, scratch: Path) -> None:
    print("| Images | Seconds | Processor ms an image | Cores busy | Copies found | Others lost | Again, s |")
    print("|---|---|---|---|---|---|---|")
    written = 0
    for size in sorted(each - each % COPY_EVERY for each in options.sizes):
        write_pile(scratch / "pile", written, size)
        written, out = size, scratch / f"out{size}"
        seconds, processor, rows = timed(scratch / "pile", out)
        pairs = [
            [int(Path(row[key]).stem) for key in ("source", "like")] for row in rows if row["fate"] != "kept"
        ]
        found = sum(max(pair) % COPY_EVERY == COPY_EVERY - 1 and max(pair) - min(pair) == 1 for pair in pairs)
        again = timed(scratch / "pile", out)[0]
        print(
            f"| {size:,} | {seconds:.1f} | {1000 * processor / size:.2f} | {processor / seconds:.1f} "
            f"| {found:,} of {size // COPY_EVERY:,} | {len(pairs) - found} | {again:.1f} |",
            flush=True,
        )
