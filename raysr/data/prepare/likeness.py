"""Finds the images that look alike, without comparing each with every other."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

ALIKE = 0.8
"""From this similarity on, two images show the same scene. Unrelated photographs stay below 0.6."""

_THUMBNAIL, _WAVES = 32, 12
# A photograph's waves fall with their frequency. Unweighted, any two horizons would look the same.
_WEIGHTS = np.hypot(*np.indices((_WAVES, _WAVES))).astype(np.float32)
_MIRROR = np.tile([1, -1], _WAVES**2 // 2).astype(np.float32)
_FAINTEST = 1.0

_ORDERS, _KEY_BITS, _NEIGHBOURS = 48, 32, 4
_SKETCH_BITS = 128
_AT_ONCE = 2**14


class Links(NamedTuple):
    """Pairs of images, by their indices."""

    first: np.ndarray
    second: np.ndarray
    similarity: np.ndarray


def signature_of(grey: np.ndarray) -> bytes:
    """The coarse layout of an image, whatever its size and exposure. That of a blank one is all zero."""
    thumbnail = cv2.resize(grey, (_THUMBNAIL, _THUMBNAIL), interpolation=cv2.INTER_AREA)
    waves = cv2.dct(thumbnail)[:_WAVES, :_WAVES] * _WEIGHTS
    largest = np.abs(waves).max()
    return np.rint(waves * (127 / largest if largest > _FAINTEST else 0)).astype(np.int8).tobytes()


def unit_vectors(signatures: Sequence[bytes]) -> np.ndarray:
    vectors = np.frombuffer(b"".join(signatures), np.int8).reshape(-1, _WAVES**2).astype(np.float32)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1)
    return vectors


def similarity(vectors: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Row by row, the correlation of `unit_vectors`, or of one with the other's mirror image."""
    products = vectors * others
    return np.maximum(products.sum(axis=-1), products @ _MIRROR).astype(np.float64).round(4)


def find_links(vectors: np.ndarray, least: float) -> Links:
    """Pairs of at least this similarity. Among many copies of one picture, enough to connect them.

    Random planes give each image a string of bits (Charikar 2002), and the strings of similar images begin
    alike. So the images are sorted by such strings many times, and each is compared with the next few.
    """
    count = len(vectors)
    keys = _keys(vectors)
    sketches = np.ascontiguousarray(keys[: _SKETCH_BITS // _KEY_BITS].T).view(np.uint64)
    # A plane parts two images with the chance of their angle. Three deviations are allowed for.
    chance = math.acos(least) / math.pi
    most_bits = _SKETCH_BITS * chance + 3 * math.sqrt(_SKETCH_BITS * chance * (1 - chance)) + 2
    found = []
    for key in keys:
        order = np.argsort(key, kind="stable")
        images, (low, high) = order % count, sketches[order].T.copy()
        near = []
        for step in range(1, _NEIGHBOURS + 1):
            bits = np.bitwise_count(low[step:] ^ low[:-step]) + np.bitwise_count(high[step:] ^ high[:-step])
            places = np.flatnonzero(bits <= most_bits)
            one, other = images[places], images[places + step]
            near.append((np.minimum(one, other) * count + np.maximum(one, other))[one != other])
        found.append(_distinct(near))
    first, second = np.divmod(_distinct(found), max(count, 1))
    values = np.empty(len(first))
    for start in range(0, len(first), _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        values[part] = similarity(vectors[first[part]], vectors[second[part]])
    return Links(*(each[values >= least] for each in (first, second, values)))


def _distinct(parts: list[np.ndarray]) -> np.ndarray:
    """Sorted. `np.unique` hashes, which is far slower for millions of numbers."""
    numbers = np.sort(np.concatenate(parts))
    return numbers[np.diff(numbers, prepend=-1) != 0]


def _keys(vectors: np.ndarray) -> np.ndarray:
    """For each order, the bits of every image and then of every mirror image."""
    planes = np.random.default_rng(0).standard_normal((vectors.shape[1], _ORDERS * _KEY_BITS), np.float32)
    keys = np.empty((_ORDERS, 2, len(vectors)), np.uint32)
    for start in range(0, len(vectors), _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        for side, turned in enumerate((vectors[part], vectors[part] * _MIRROR)):
            keys[:, side, part] = np.packbits(turned @ planes > 0, axis=1).view("<u4").T
    return keys.reshape(_ORDERS, -1)
