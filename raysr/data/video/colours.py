"""A video's frames as RGB, and back.

FFmpeg only resamples the chroma. Its own matrices tint full-range video, and keep 16-bit white below 65535.
"""

from typing import Any, NamedTuple

import av
import cv2
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter

from raysr.errors import InputError

# Matrices, primaries and curves go by their numbers in ITU-T H.273.
_RGB, _BT709, _UNSPECIFIED, _BT470, _BT601, _SRGB = 0, 1, 2, 5, 6, 13
_RED_AND_BLUE_IN_LUMA = {
    1: (0.2126, 0.0722),
    4: (0.30, 0.11),
    5: (0.299, 0.114),
    6: (0.299, 0.114),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
}
_PIXELS_AT_ONCE = 2**17  # which stay in the processor's cache
_HDR_CURVES = (16, 18)
_ACCURATE = Interpolation.BICUBIC | Interpolation.ACCURATE_RND


class Colour(NamedTuple):
    """How a video's numbers encode colours. The defaults are for a picture that was sRGB."""

    pixel_format: str = "yuv420p"
    matrix: int = _BT709
    range: int = ColorRange.MPEG
    primaries: int = _BT709
    curve: int = _SRGB

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Colour":
        if _is_rgb(frame.format):
            return cls(frame.format.name, primaries=frame.color_primaries, curve=frame.color_trc)
        matrix = frame.colorspace
        if matrix in (_RGB, _UNSPECIFIED):
            # Players guess by the size, and would guess differently for the output.
            matrix = _BT709 if frame.width >= 1280 or frame.height > 576 else _BT601
        if matrix not in _RED_AND_BLUE_IN_LUMA:
            raise InputError(f"has the rare colour matrix {matrix}. Convert it to BT.709 or BT.2020 first.")
        # FFmpeg reads and writes grey as full range.
        full_grey = len(frame.format.components) < 3 and frame.color_range != ColorRange.MPEG
        full = full_grey or frame.color_range == ColorRange.JPEG or frame.format.name.startswith("yuvj")
        name = frame.format.name.replace("yuvj", "yuv").replace("yuva", "yuv")
        levels = ColorRange.JPEG if full else ColorRange.MPEG
        return cls(name, matrix, levels, frame.color_primaries, frame.color_trc)

    @property
    def is_hdr(self) -> bool:
        return self.curve in _HDR_CURVES

    def as_in_jpeg(self) -> "Colour":
        return self._replace(matrix=_BT470, range=ColorRange.JPEG)

    def stored_as(self, pixel_format: av.VideoFormat) -> "Colour":
        if _is_rgb(pixel_format):
            return self._replace(pixel_format=pixel_format.name, matrix=_RGB, range=ColorRange.JPEG)
        return self._replace(pixel_format=pixel_format.name)


class ColourConverter:
    """For the frames of one video, in one direction."""

    def __init__(self, colour: Colour) -> None:
        self._colour, self._reformatter = colour, VideoReformatter()

    def to_rgb(self, frame: av.VideoFrame, *, alpha: bool = False) -> np.ndarray:
        """HWC. YUV gives 16 bits, so that the way to RGB and back adds no rounding."""
        bits = depth(frame.format)
        if _is_rgb(frame.format):
            return self._reformat(frame, _packed_rgb(bits > 8, alpha)).to_ndarray()
        frame.color_range = self._colour.range
        planes = [_samples(plane, bits) for plane in self._reformat(frame, _full_chroma(bits, alpha)).planes]
        matrix = np.linalg.inv(np.vstack((self._rgb_to_yuv(bits, 65535), [0, 0, 0, 1])))[:3]
        rgb = cv2.transform(cv2.merge(planes[:3]).astype(np.uint16), matrix)
        if not alpha:
            return rgb
        opaque = 255 << bits - 8  # a deeper alpha is often one of 8 bits, shifted
        return np.dstack((rgb, _rescaled(np.minimum(planes[3], opaque), opaque, 65535)))

    def from_rgb(self, pixels: np.ndarray) -> av.VideoFrame:
        """With a fourth channel, the pixel format must have an alpha."""
        colour = self._colour
        if colour.matrix == _RGB:
            frame = av.VideoFrame.from_ndarray(
                pixels, _packed_rgb(pixels.dtype != np.uint8, pixels.shape[2] == 4)
            )
        else:
            frame = self._as_yuv(pixels)
        frame.colorspace, frame.color_range = colour.matrix, colour.range
        frame.color_primaries, frame.color_trc = colour.primaries, colour.curve
        return self._reformat(frame, colour.pixel_format)

    def _as_yuv(self, pixels: np.ndarray) -> av.VideoFrame:
        (height, width, channels), white = pixels.shape, np.iinfo(pixels.dtype).max
        bits = depth(av.VideoFormat(self._colour.pixel_format))
        frame = av.VideoFrame(width, height, _full_chroma(bits, channels == 4))
        planes, matrix = [_samples(plane, bits) for plane in frame.planes], self._rgb_to_yuv(bits, white)
        step = max(_PIXELS_AT_ONCE // width, 1)
        for rows in (slice(top, top + step) for top in range(0, height, step)):
            levels = cv2.transform(np.ascontiguousarray(pixels[rows, :, :3], np.uint16), matrix)
            if bits == 8:  # for which OpenCV has a quick way
                parts: Any = cv2.split(cv2.convertScaleAbs(levels))
            else:
                parts = np.moveaxis(np.minimum(levels, 2**bits - 1), 2, 0)
            for plane, part in zip(planes[:3], parts, strict=True):
                plane[rows] = part
        if channels == 4:
            planes[3][:] = _rescaled(pixels[..., 3], white, 2**bits - 1)
        return frame

    def _reformat(self, frame: av.VideoFrame, pixel_format: str) -> av.VideoFrame:
        return self._reformatter.reformat(frame, format=pixel_format, interpolation=_ACCURATE)

    def _rgb_to_yuv(self, bits: int, white: int) -> np.ndarray:
        """3x4, with the offsets in the last column."""
        red, blue = _RED_AND_BLUE_IN_LUMA[self._colour.matrix]
        luma = np.array([red, 1 - red - blue, blue])
        rows = np.stack((luma, (np.eye(3)[2] - luma) / (2 - 2 * blue), (np.eye(3)[0] - luma) / (2 - 2 * red)))
        step = 2 ** (bits - 8)
        if self._colour.range == ColorRange.JPEG:
            spans, black = np.full(3, 2**bits - 1), 0
        else:
            spans, black = np.array([219, 224, 224]) * step, 16 * step
        return np.column_stack((rows * spans[:, None] / white, [black, 128 * step, 128 * step]))


def depth(pixel_format: av.VideoFormat) -> int:
    return max(component.bits for component in pixel_format.components)


def has_alpha(pixel_format: av.VideoFormat) -> bool:
    return any(component.is_alpha for component in pixel_format.components)


def _is_rgb(pixel_format: av.VideoFormat) -> bool:
    return pixel_format.is_rgb or pixel_format.has_palette


def _full_chroma(bits: int, alpha: bool) -> str:
    return ("yuva444p" if alpha else "yuv444p") + ("" if bits == 8 else f"{bits}le")


def _packed_rgb(deep: bool, alpha: bool) -> str:
    return ("rgba64le" if alpha else "rgb48le") if deep else ("rgba" if alpha else "rgb24")


def _rescaled(levels: np.ndarray, white: int, new_white: int) -> np.ndarray:
    return np.rint(levels * np.float32(new_white / white)).astype(np.uint16)


def _samples(plane: VideoPlane, bits: int) -> np.ndarray:
    stored = np.frombuffer(memoryview(plane), np.uint8 if bits == 8 else "<u2")
    return stored.reshape(plane.height, -1)[:, : plane.width]
