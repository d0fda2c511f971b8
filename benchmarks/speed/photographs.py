"""Large photographs for the benchmarks, as mosaics of small ones."""

import itertools
from pathlib import Path

from PIL import Image

_PIECE = 320


def mosaics(source, sizes):
    """An image of each width and height, from the photographs in the folder `source`."""
    files = itertools.cycle(sorted(Path(source).iterdir()))
    for width, height in sizes:
        mosaic = Image.new("RGB", (width, height))
        for corner in itertools.product(range(0, width, _PIECE), range(0, height, _PIECE)):
            with Image.open(next(files)) as piece:
                mosaic.paste(piece.crop((0, 0, _PIECE, _PIECE)), corner)
        yield mosaic
