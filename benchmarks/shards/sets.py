"""The benchmark's sets of images."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from raysr.data.images.resize import shrink_pixels
from raysr.data.shards.contents import Contents
from raysr.data.shards.indexing import write_tables
from raysr.data.shards.writing import TILE, Encoded, Sample, write_index, write_shard
from raysr.storage.paths import StoredPath

TINY_SIDE = 8
TINY_PER_SHARD = 10_000
LARGE_PER_SHARD = 8


def encoded(pixels, extension):
    return Encoded(cv2.imencode(extension, pixels)[1].tobytes(), extension)


def write_set(location, samples, count, per_shard, tile=TILE):
    """`samples` gives one by its number."""
    folder, firsts = StoredPath(location), range(0, count, per_shard)

    def write(first):
        write_shard(folder, f"{first:07d}", map(samples, range(first, min(first + per_shard, count))), tile)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, firsts))
    write_index(folder, [f"{first:07d}" for first in firsts])
    return sum(file.size for name, file in folder.walk().items() if name.endswith(".tar"))


def tiny(number):
    pixels = np.random.default_rng(number).integers(0, 256, (TINY_SIDE, TINY_SIDE, 3), np.uint8)
    return Sample(f"{number:07d}", encoded(pixels, ".png"))


def repeat_shard(source, location, times):
    """A large set in little time: copies of one shard, which the index takes for different images."""
    source, folder = StoredPath(source), StoredPath(location)
    first, content = Contents.read(source, "0000000.tar"), (source / "0000000.tar").read()
    copies = []
    for number in range(times):
        name, random = f"{number:07d}.tar", np.random.default_rng(number)
        (folder / name).write(content)
        shard = first.shard.model_copy(update={"name": name, "digest": random.bytes(16).hex()})
        digests = random.integers(0, 2**64, first.digests.shape, np.uint64)
        copies.append(dataclasses.replace(first, shard=shard, digests=digests))
    write_tables(folder, copies)


class Mosaics:
    """Images of 2040x1356, as DIV2K's are, pieced together from smaller photographs. They are BGR."""

    def __init__(self, photos):
        pixels = (cv2.imread(str(file)) for file in sorted(photos.iterdir()))
        self._photos = [np.rot90(each, len(each) > each.shape[1])[:320, :480] for each in pixels]

    def pixels(self, number):
        chosen = np.random.default_rng(number).integers(0, len(self._photos), (5, 5))
        return np.vstack([np.hstack([self._photos[each] for each in row]) for row in chosen])[:1356, :2040]

    def sample(self, number):
        return Sample(f"{number:04d}", encoded(self.pixels(number), ".bmp"))

    def write_sub_images(self, folder, count):
        """As BasicSR's `extract_subimages.py` cuts DIV2K: PNGs of 480 pixels, 240 apart, with LR ones."""
        for number in range(count):
            hr = self.pixels(number)
            for name, pixels, side in (("hr", hr, 480), ("lr", shrink_pixels(hr, 4), 120)):
                (folder / name).mkdir(parents=True, exist_ok=True)
                tops, lefts = (range(0, length - side + 1, side // 2) for length in pixels.shape[:2])
                for part, (top, left) in enumerate((top, left) for top in tops for left in lefts):
                    crop = np.ascontiguousarray(pixels[top : top + side, left : left + side])
                    cv2.imwrite(
                        str(folder / name / f"{number}_{part}.png"), crop, [cv2.IMWRITE_PNG_COMPRESSION, 3]
                    )
