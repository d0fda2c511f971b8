"""Fetches and decodes a few neighbouring images, into the cache that a node's processes share."""

import hashlib
import io
import logging
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

import numpy as np

from raysr.data.images.cache import VERSION
from raysr.data.images.codec import BadImageError, read_image
from raysr.data.images.pack import RECORD, DamagedPackError, Decoded, Pack, write_pack
from raysr.data.imageset import Transform
from raysr.data.shards.folder import DamagedShardError, ShardFolder
from raysr.data.shards.index import Table
from raysr.data.shards.window import in_decoding_thread
from raysr.storage.cache_budget import cache_limit, fetch_and_hold, shards_folder

log = logging.getLogger(__name__)

_NO_DIGEST = bytes(RECORD["digest"].itemsize)


class Layer(NamedTuple):
    """One array that is made of each sample."""

    member: str
    """`image` or `lr`."""
    recipe: str = ""
    """Names all that the results of the `transforms` depend on."""
    transforms: tuple[Transform, ...] = ()

    def then(self, recipe: str, transform: Transform) -> "Layer":
        return Layer(self.member, f"{self.recipe}, {recipe}", (*self.transforms, transform))


@dataclass
class Decoder:
    """A block is a `Pack` with a row for each layer of each image.

    Its `about` has the images' `labels`, and the places of those that are `usable`, being large enough.
    """

    layers: Sequence[Layer]
    channels: int
    min_size: int
    _warned: bool = False

    def cached(self, folder: ShardFolder, rows: range, identity: str) -> Pack:
        """`identity` tells these images from any others."""
        made = [(layer.member, layer.recipe) for layer in self.layers]
        name = hashlib.sha256(repr((VERSION, identity, made, self.channels, self.min_size)).encode())
        path = shards_folder() / f"{name.hexdigest()[:32]}.pack"
        try:
            return self._opened(fetch_and_hold(path, lambda: self.packed(folder, "images", rows)))
        except DamagedPackError:
            path.unlink(missing_ok=True)
            return Pack(self.packed(folder, "images", rows))

    def _opened(self, block: bytes | BinaryIO) -> Pack:
        if isinstance(block, bytes) and not self._warned:
            self._warned = True
            log.warning(
                "The cache has no room for all the blocks of shards that are in use at once, so each process "
                f"keeps the rest in memory. Raise RAYSR_CACHE_GB (now {cache_limit() / 1e9:g}), or point "
                "RAYSR_CACHE at a larger disk."
            )
        return Pack(block)

    def packed(self, folder: ShardFolder, table: Table, numbers: range) -> bytes:
        rows = folder.rows(table, numbers.start, len(numbers))
        usable = np.flatnonzero(rows["side"] >= self.min_size).tolist()
        files = folder.files(rows[usable], list({layer.member for layer in self.layers})) if usable else {}
        return in_decoding_thread(lambda: self._pack(folder, rows, usable, files))

    def _pack(
        self, folder: ShardFolder, rows: np.ndarray, usable: list[int], files: dict[str, list[bytes]]
    ) -> bytes:
        images: list[Decoded | str] = ["is too small"] * (len(rows) * len(self.layers))
        for number, place in enumerate(usable):
            pixels = {
                member: self._decoded(folder, rows[place], member, contents[number])
                for member, contents in files.items()
            }
            for row, layer in enumerate(self.layers, place * len(self.layers)):
                images[row] = _made(layer, pixels[layer.member])
        packed = io.BytesIO()
        about = {"labels": rows["label"].tolist(), "usable": usable}
        write_pack(packed, images, [""] * len(images), sys.maxsize, about)
        return packed.getvalue()

    def _decoded(self, folder: ShardFolder, row: np.void, member: str, content: bytes) -> np.ndarray:
        try:
            pixels = read_image(f"{member}{row[member]['suffix'].decode()}", self.channels, content=content)
        except BadImageError as error:  # it was decoded when it was indexed, but perhaps by another Pillow
            raise DamagedShardError(
                f"the image at byte {row[member]['offset']:,} of {folder.shard_file(row)} {error.reason}."
            ) from error
        return _planes(pixels).transpose(1, 2, 0)  # as transforms get them from a folder's cache


def _planes(pixels: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(pixels.transpose(2, 0, 1))


def _made(layer: Layer, pixels: np.ndarray) -> Decoded:
    for transform in layer.transforms:
        pixels = transform(pixels)
    return Decoded(_planes(pixels), (*pixels.shape, pixels.itemsize), _NO_DIGEST)
