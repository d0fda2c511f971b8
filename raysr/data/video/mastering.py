"""What an HDR video says of the display that it was graded on, and of its brightest parts."""

import struct
from fractions import Fraction
from typing import NamedTuple

import av

# FFmpeg's AVMasteringDisplayMetadata: ten fractions, and whether the first eight and the last two are set.
_DISPLAY = struct.Struct("20i2i")
_LIGHT = struct.Struct("2I")


class Display(NamedTuple):
    chromaticities: tuple[Fraction, ...]
    """The x and y of red, green, blue and white."""
    darkest: Fraction
    brightest: Fraction
    """Both in cd/m²."""


class Mastering(NamedTuple):
    """A player maps HDR to its own screen by these."""

    display: Display | None = None
    light: tuple[int, int] | None = None
    """MaxCLL and MaxFALL, in cd/m²."""

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Mastering":
        display = light = None
        if (stored := frame.side_data.get("MASTERING_DISPLAY_METADATA")) is not None:
            *numbers, has_primaries, has_luminance = _DISPLAY.unpack_from(bytes(stored))
            if has_primaries and has_luminance and all(numbers[1::2]):
                *chromaticities, darkest, brightest = map(Fraction, numbers[::2], numbers[1::2])
                display = Display(tuple(chromaticities), darkest, brightest)
        if (stored := frame.side_data.get("CONTENT_LIGHT_LEVEL")) is not None:
            light = _LIGHT.unpack_from(bytes(stored))
        return cls(display, light)
