"""A video or an animation that is open for reading."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np

from raysr.data.images.appearance import Appearance
from raysr.data.video.colours import Colour
from raysr.data.video.mastering import Mastering
from raysr.errors import InputError

_MOST_PIXELS = 8192**2
TOO_LARGE = f"has frames of more than {_MOST_PIXELS:,} pixels. Save them as still images."


class Frame(NamedTuple):
    pixels: np.ndarray
    """HWC, uint8 or uint16: RGB, and perhaps an alpha. A video's size can change from frame to frame."""
    start: int
    duration: int
    """Both in the clip's `time_base`."""
    share: float
    """How much of the clip is done with this frame, as far as that is known."""
    pixel_aspect: Fraction = Fraction(1)
    packets: tuple[av.Packet, ...] = ()
    """Those of the clip's `others` that the file has about here."""


@dataclass(frozen=True)
class Clip:
    height: int
    width: int
    """With the `pixel_aspect`, those of most frames."""
    time_base: Fraction
    rate: Fraction
    """Frames a second, on average."""
    frames: Callable[[], Iterator[Frame]]
    """Is called once. The clip starts at 0."""
    pixel_aspect: Fraction = Fraction(1)
    colour: Colour = Colour()  # noqa: RUF009 (it is a tuple)
    has_alpha: bool = False
    plays: int = 0
    """How often an animation is shown; 0 is for ever."""
    mastering: Mastering = Mastering()  # noqa: RUF009 (it is a tuple)
    stream: av.VideoStream | None = None
    """None for an animation."""
    appearance: Appearance = Appearance()  # noqa: RUF009 (it is a tuple)
    """An animation's colours."""

    @property
    def container(self) -> Any:
        """PyAV's, in which to seek before the first frame is read. None for an animation."""
        return None if self.stream is None else self.stream.container

    @property
    def others(self) -> list[av.stream.Stream]:
        """Sound, subtitles and whatever else the container holds."""
        if self.stream is None:
            return []
        return [each for each in self.stream.container.streams if each.index != self.stream.index]


def check_size(width: int, height: int) -> None:
    """Before a frame is decoded: a file of a few kilobytes can hold one of gigabytes."""
    if width * height > _MOST_PIXELS:
        raise InputError(TOO_LARGE)
