"""What is measured of one image. Everything is taken from its brightness, in levels of 255."""

import hashlib
import io
import math
import zlib
from typing import NamedTuple, SupportsFloat

import cv2
import numpy as np
import scipy.fft
from PIL.JpegImagePlugin import JpegImageFile

from raysr.data.images.codec import BadImageError, read_image
from raysr.data.prepare.likeness import signature_of

VERSION = 2
"""Raise it when a measure changes, and files are measured again."""

_TILE = 32
_MOST_TILES = 4096
# An image is judged where there is most to see, so that a blurred background does not count.
_BUSY_SHARE, _BUSIEST_SHARE, _FEWEST_TILES = 0.25, 0.05, 16
_SHARPEST_TILES = 8
_NOISE_POWER = 30  # or the grain of an empty tile would count as sharp
_BLOCK = 8
_LARGEST_STEP = 8

_HANN = np.hanning(_TILE + 2)[1:-1]
_WINDOW = (np.outer(_HANN, _HANN) / (_TILE * np.sum(_HANN**2))).astype(np.float32)
_DOWN, _ACROSS = np.meshgrid(np.fft.fftfreq(_TILE), np.fft.rfftfreq(_TILE), indexing="ij")


def _band(lowest: float, highest: float, angle: float | None = None) -> np.ndarray:
    """Weights that sum a tile's power between two frequencies, in cycles a pixel.

    With an `angle`, only the quarter of all directions that lies around it counts, four times.
    """
    frequency = np.hypot(_DOWN, _ACROSS)
    # A real FFT leaves out the mirror image of all columns but the first and the last.
    weights = ((frequency >= lowest) & (frequency < highest)) * np.where(_ACROSS % 0.5 == 0, 1, 2)
    if angle is not None:
        weights = weights * 4 * (np.abs(np.cos(np.arctan2(_DOWN, _ACROSS) - angle)) > np.cos(np.pi / 8))
    return weights.ravel().astype(np.float32)


_COARSE, _MIDDLE, _FINE = _band(0.04, 0.1), _band(0.1, 0.25), _band(0.35, 1)
_BELOW_FINE = _band(0.125, 0.25)
_BY_DIRECTION = np.stack([_band(0.1, 0.3, angle) for angle in np.arange(8) * np.pi / 8], axis=1)


class Measures(NamedTuple):
    """A file that cannot be read has only its `problem`."""

    problem: str = ""
    digest: str = ""
    """Of the pixels, whatever the format and the metadata."""
    checksum: int = 0
    """Of the file's bytes."""
    width: int = 0
    height: int = 0
    contrast: float = 0
    """The RMS of the detail in the busiest tiles."""
    sharpness: float = 0
    """The share of middle detail in the sharpest tiles, in the direction that has least of it."""
    resolution: float = 0
    """In the busiest tiles, the finest against middle detail. It is 0 where rows and columns are repeated."""
    blockiness: float = 0
    """How much larger the steps are on a grid of 8 pixels, wherever that begins, than off it."""
    bits: float | None = None
    """Of a lossy format that smooths its blocks: the file's bits for each bit of visible detail."""
    quantisation: float = 0
    """Of a JPEG file, the mean of its table for brightness: 6 at quality 95, and 29 at 75."""
    detail: float = 0
    """The logarithm of the sum of all squared steps. Both shrinking and enlarging lower it."""
    focus_x: int = 0
    focus_y: int = 0
    """The middle of the busiest tile."""
    signature: bytes = b""

    @property
    def side(self) -> int:
        return min(self.width, self.height)


def measure_file(name: str, content: bytes) -> Measures:
    try:
        pixels = read_image(name, content=content)
    except BadImageError as error:
        return Measures(problem=error.reason)
    digest = hashlib.sha256(repr(pixels.shape).encode())
    digest.update(pixels.data)
    grey = brightness(pixels)
    measures = measure(grey)._replace(digest=digest.hexdigest()[:32], checksum=zlib.crc32(content))
    if content.startswith(b"\xff\xd8"):
        tables = JpegImageFile(io.BytesIO(content)).quantization
        measures = measures._replace(quantisation=_rounded(np.mean(next(iter(tables.values()), 0))))
    elif _smooths_its_blocks(content):
        visible = np.log2(1 + np.abs(cv2.Laplacian(grey, -1)) / 8).sum(dtype=np.float64)
        measures = measures._replace(bits=_rounded(8 * len(content) / max(visible, 1)))
    return measures


def brightness(pixels: np.ndarray) -> np.ndarray:
    """Of RGB pixels with 8 or 16 bits."""
    grey = cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_RGB2GRAY).astype(np.float32)
    return grey if pixels.dtype == np.uint8 else grey / 257


def measure(grey: np.ndarray) -> Measures:
    height, width = grey.shape
    signature = signature_of(grey)
    if min(height, width) < _TILE:
        grey = np.pad(grey, [(0, max(_TILE - side, 0)) for side in grey.shape], mode="symmetric")
    tiles, (focus_y, focus_x) = _spectra_from_busiest(grey)
    busy, power = (
        tiles[: max(_FEWEST_TILES, round(share * len(tiles)))] for share in (_BUSY_SHARE, _BUSIEST_SHARE)
    )
    visible = power @ (_COARSE + _MIDDLE)
    # Each tile has one vote, or a single hard edge such as a frame or a caption would decide.
    spectrum = (power / (visible[:, None] + 1)).sum(axis=0)
    steps = [cv2.absdiff(grey[:, 1:], grey[:, :-1]), cv2.absdiff(grey[1:], grey[:-1]).T]
    repeated = all(_repeats_columns(each) for each in steps)
    return Measures(
        width=width,
        height=height,
        contrast=_rounded(math.sqrt(visible.mean())),
        sharpness=_sharpness(busy),
        resolution=0 if repeated else _ratio(spectrum @ _FINE, spectrum @ _BELOW_FINE),
        blockiness=_rounded(sum(map(_blockiness, steps)) / 2),
        detail=_rounded(math.log1p(sum(np.square(each).sum(dtype=np.float64) for each in steps))),
        focus_x=min(focus_x, width - 1),
        focus_y=min(focus_y, height - 1),
        signature=signature,
    )


def _spectra_from_busiest(grey: np.ndarray) -> tuple[np.ndarray, tuple[int, int]]:
    """The power spectra of the tiles as rows, sorted by falling detail, and the middle of the first."""
    stride = max(_TILE, math.ceil(math.sqrt(grey.size / _MOST_TILES)))
    grid = np.lib.stride_tricks.sliding_window_view(grey, (_TILE, _TILE))[::stride, ::stride]
    tiles = grid.reshape(-1, _TILE, _TILE)
    waves = scipy.fft.rfft2((tiles - tiles.mean(axis=(1, 2), keepdims=True)) * _WINDOW)
    power = (waves.real**2 + waves.imag**2).reshape(len(tiles), -1)
    busiest = np.argsort(-(power @ _MIDDLE), kind="stable")
    row, column = divmod(int(busiest[0]), grid.shape[1])
    return power[busiest], (row * stride + _TILE // 2, column * stride + _TILE // 2)


def _sharpness(power: np.ndarray) -> float:
    """Each direction has its own sharpest tiles, since grass or cables have most of theirs in one."""
    shares = (power @ _BY_DIRECTION) / (power @ (_COARSE + _MIDDLE) + _NOISE_POWER)[:, None]
    count = min(_SHARPEST_TILES, math.ceil(len(power) / 2))
    return _rounded(math.sqrt(np.sort(shares, axis=0)[-count:].mean(axis=0).min()))


def _repeats_columns(steps: np.ndarray) -> bool:
    """Whether many columns hardly differ from the one before, while the columns beside them do."""
    profile = steps.mean(axis=0)
    return bool(np.mean(profile[1:-1] < 0.15 * np.maximum(profile[:-2], profile[2:])) > 0.15)


def _blockiness(steps: np.ndarray) -> float:
    # Capped, so that the scene's own edges count for little.
    profile = np.minimum(steps, _LARGEST_STEP).mean(axis=0)
    by_phase = np.sort(profile[: len(profile) // _BLOCK * _BLOCK].reshape(-1, _BLOCK).mean(axis=0))
    return float(by_phase[-1] - by_phase[_BLOCK // 2 - 1 : _BLOCK // 2 + 1].mean())


def _smooths_its_blocks(content: bytes) -> bool:
    """Whether the file is a lossy WebP, or an AVIF or HEIC."""
    if content[8:12] != b"WEBP":
        return content[4:8] == b"ftyp"
    start = 12
    while (kind := content[start : start + 4]) not in (b"VP8 ", b"VP8L", b""):
        size = int.from_bytes(content[start + 4 : start + 8], "little")
        start += 8 + size + size % 2
    return kind == b"VP8 "


def _ratio(power: float, other: float) -> float:
    """Of amplitudes."""
    return _rounded(math.sqrt(power / other)) if other > 0 else 0


def _rounded(value: SupportsFloat) -> float:
    """So that `files.csv` shows the very number that a threshold is held against."""
    return round(float(value), 4)
