"""Chooses a video's frames: the sharpest of each stretch that looks the same."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from raysr.data.images.codec import to_8_bits
from raysr.data.images.png import png_of
from raysr.data.prepare.likeness import ALIKE, similarity, unit_vectors
from raysr.data.prepare.measures import brightness, measure
from raysr.data.video.reading import open_clip

_LOOKS_PER_STRETCH = 8


class _Candidate(NamedTuple):
    number: int
    seconds: float
    pixels: np.ndarray
    vector: np.ndarray
    sharpness: float


def choose_frames(video: Path, seconds: float) -> Iterator[tuple[int, bytes]]:
    """Each frame's number, from 0, and its PNG. No two look alike, and a stretch lasts at least `seconds`."""
    taken = unit_vectors([])
    for best in _sharpest_of_stretches(_candidates(video, seconds / _LOOKS_PER_STRETCH), seconds):
        if (similarity(taken, best.vector) < ALIKE).all():
            taken = np.vstack((taken, best.vector))
            yield best.number, png_of(to_8_bits(best.pixels))


def _candidates(video: Path, interval: float) -> Iterator[_Candidate]:
    with open_clip(video) as clip:
        due = -np.inf
        for number, frame in enumerate(clip.frames()):
            if (now := float(frame.start * clip.time_base)) >= due:
                due, pixels = now + interval, frame.pixels[..., :3]
                found = measure(brightness(pixels))
                # With the contrast, or the noise of a fade's black frames would win.
                sharpness = found.sharpness * found.contrast
                yield _Candidate(number, now, pixels, unit_vectors([found.signature])[0], sharpness)


def _sharpest_of_stretches(candidates: Iterator[_Candidate], seconds: float) -> Iterator[_Candidate]:
    if (first := next(candidates, None)) is None:
        return
    best = first
    for each in candidates:
        if each.seconds - first.seconds >= seconds and similarity(first.vector, each.vector) < ALIKE:
            yield best
            first = best = each
        elif each.sharpness > best.sharpness:
            best = each
    yield best
