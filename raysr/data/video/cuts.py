"""Finding a video's cuts: the frames that no motion explains from the frame before."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import cv2
import numpy as np

T = TypeVar("T")

VERSION = 1
"""Raised when other frames count as cuts, for those who store them."""

_WIDTH, _HEIGHT = 64, 48
_PLACES = np.dstack(np.meshgrid(np.arange(_WIDTH), np.arange(_HEIGHT))).astype(np.float32)
# Unrelated pictures leave over half of their detail unexplained, and fast motion about a quarter.
_UNEXPLAINED_DETAIL = 0.42
# Mean differences, of 255. Noise stays below the first, and the second is a cut between flat pictures too.
_NOISE, _OTHER_COLOURS = 3, 40


class CutDetector:
    """Is given each frame of one video in turn."""

    def __init__(self) -> None:
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._flow.setFinestScale(0)
        self._last: tuple[tuple[int, ...], np.ndarray] | None = None

    def is_cut(self, pixels: np.ndarray) -> bool:
        """Whether a new shot starts with this frame, as it does with a new size. False for the first.

        `pixels` are HW or HWC, in uint8 or uint16.
        """
        size, small = pixels.shape[:2], _thumbnail(pixels)
        last, self._last = self._last, (size, small)
        return last is not None and (last[0] != size or self._unrelated(last[1], small))

    def _unrelated(self, before: np.ndarray, after: np.ndarray) -> bool:
        grey_after, grey_before = (cv2.cvtColor(each, cv2.COLOR_RGB2GRAY) for each in (after, before))
        origins = _PLACES + self._flow.calc(grey_after, grey_before, None)  # type: ignore[call-overload]
        moved = cv2.remap(before, origins, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        expected, found = moved.astype(np.float32), after.astype(np.float32)
        difference = np.abs(expected - found).mean()
        if not _NOISE < difference < _OTHER_COLOURS:
            return bool(difference >= _OTHER_COLOURS)
        # Only the detail counts, and against its own strength, so a fade is no cut and a dark one is found.
        expected, found = (each - cv2.GaussianBlur(each, (0, 0), 3) for each in (expected, found))
        strength = np.abs(expected).mean() + np.abs(found).mean() + 1
        return bool(np.abs(expected - found).mean() > _UNEXPLAINED_DETAIL * strength)


def shots(frames: Iterable[T], pixels_of: Callable[[T], np.ndarray]) -> Iterator[Iterator[T]]:
    """The frames from one cut to the next. As with `groupby`, each shot is read before the next is taken."""
    detector, count = CutDetector(), 0

    def number(frame: T) -> int:
        nonlocal count
        count += detector.is_cut(pixels_of(frame))
        return count

    return (shot for _, shot in itertools.groupby(frames, number))


def _thumbnail(pixels: np.ndarray) -> np.ndarray:
    """RGB in uint8. What is transparent is black."""
    step = max(min(pixels.shape[0] // _HEIGHT, pixels.shape[1] // _WIDTH) // 4, 1)
    sampled = np.ascontiguousarray(pixels[::step, ::step])
    small = np.atleast_3d(cv2.resize(sampled, (_WIDTH, _HEIGHT), interpolation=cv2.INTER_AREA))
    small = small / np.float32(np.iinfo(pixels.dtype).max)
    if small.shape[2] in (2, 4):
        small = small[..., :-1] * small[..., -1:]
    return np.rint(np.broadcast_to(small, (_HEIGHT, _WIDTH, 3)) * 255).astype(np.uint8, order="C")
