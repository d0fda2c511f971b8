"""A burst as a camera's own RAW files, read through rawpy."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from raysr.data.images.listing import RAW_EXTENSIONS
from raysr.errors import InputError, RunError
from raysr.networks.bayer import pack
from raysr.networks.motion import estimate_flow
from raysr.styles.burst.data.camera import sensor_matrix
from raysr.styles.burst.data.clipping import clipping_level

_THUMBNAIL_SIDE = 256
# A frame this much brighter or darker than the first was exposed differently, or shows something else.
_SAME_EXPOSURE = 1.2
_DAYLIGHT = (2.0, 1.0, 1.5)  # a usual white balance


class _Frame(NamedTuple):
    """One file, turned upright. Each 2x2 array is for the samples at those places of the mosaic."""

    mosaic: np.ndarray
    colours: np.ndarray
    """2x2 letters."""
    black: np.ndarray
    white: int
    saturation: np.ndarray
    """2x2 levels up to which each channel is linear, as the camera states them. None is above `white`."""
    white_balance: Tensor | None
    rgb2cam: Tensor | None


def raw_files_in(folder: Path) -> list[Path]:
    """In the order of their names, with numbers counted as numbers."""
    files = (file for file in folder.iterdir() if file.suffix.lower() in RAW_EXTENSIONS and file.is_file())
    return sorted(
        (file for file in files if not file.name.startswith(".")),
        key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), file.name.casefold()),
    )


class RawBurst:
    """The frames as the sensor's integers, of which any part can be had as a network's input."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._frames = [_read_frame(file) for file in files]
        first = self._frames[0]
        for file, frame in zip(files, self._frames, strict=True):
            if frame.mosaic.shape != first.mosaic.shape or (frame.colours != first.colours).any():
                raise InputError(
                    f"{file.name} and {files[0].name} differ in size, orientation or Bayer order. "
                    "Give each burst a folder of its own."
                )
        self.white_balance, self.rgb2cam = first.white_balance, first.rgb2cam
        self.size: tuple[int, int] = first.mosaic.shape[0] // 2, first.mosaic.shape[1] // 2
        """In packed pixels."""
        (red,) = np.argwhere(first.colours == "R")
        self.flips = [axis for axis, place in zip((-2, -1), red, strict=True) if place]
        """The axes along which each part is mirrored, which makes it RGGB."""
        self._white = min(self._white_point(frame) for frame in self._frames)
        self._shrink = -(-max(self.size) // _THUMBNAIL_SIDE)
        self.thumbnails = torch.stack([self._thumbnail(frame) for frame in self._frames])
        """`[N, 4, h, w]`."""
        self._flows = self._estimate_flows()
        light = self.thumbnails.mean(dim=(1, 2, 3)).clamp(min=1e-6)
        ratios = (light / light[0]).tolist()
        if odd := [
            file.name
            for file, ratio in zip(files, ratios, strict=True)
            if max(ratio, 1 / ratio) > _SAME_EXPOSURE
        ]:
            raise InputError(
                f"{', '.join(odd)} and {files[0].name} differ in brightness. "
                "The model merges frames of one scene at one exposure, so move any others away."
            )

    def _white_point(self, frame: _Frame) -> float:
        """The share of the stated range at which, once balanced, the first colour saturates.

        Beyond it the other colours would rise alone, and turn highlights magenta.
        """
        balance = np.array(_DAYLIGHT if self.white_balance is None else self.white_balance.tolist())
        gains = (balance / balance.min())[["RGB".index(letter) for letter in frame.colours.flat]]
        black = frame.black.reshape(4, 1, 1).astype(np.float32)
        planes = np.stack([frame.mosaic[row::2, column::2] for row, column in np.ndindex(2, 2)])
        planes = ((planes - black) / (frame.white - black)).clip(max=1)
        stated = gains * ((frame.saturation - frame.black) / (frame.white - frame.black)).ravel()
        return min(float(stated.min()), clipping_level(planes, gains))

    def part(self, rows: slice, columns: slice) -> Tensor:
        """`[N, 4, h, w]` as RGGB in [0, 1], for these packed pixels of the first frame.

        A hand moves the camera further than training does, so each frame is cut where it shows this part.
        """
        middle = [
            min((span.start + span.stop) // 2 // self._shrink, side - 1)
            for span, side in zip((rows, columns), self._flows.shape[-2:], strict=True)
        ]
        shifts = (self._flows[:, :, *middle] * self._shrink).nan_to_num().round().long().tolist()
        return torch.stack(
            [
                self._packed(frame, _moved(rows, down, self.size[0]), _moved(columns, right, self.size[1]))
                for frame, (right, down) in zip(self._frames, shifts, strict=True)
            ]
        )

    def _packed(self, frame: _Frame, rows: slice, columns: slice) -> Tensor:
        cut = frame.mosaic[2 * rows.start : 2 * rows.stop, 2 * columns.start : 2 * columns.stop]
        mosaic, black = (
            torch.from_numpy(np.flip(each, tuple(self.flips)).astype(np.float32, order="C"))[None]
            for each in (cut, frame.black)
        )
        return pack(mosaic).sub_(pack(black)).div_((frame.white - pack(black)) * self._white).clamp_(0, 1)

    def _thumbnail(self, frame: _Frame) -> Tensor:
        planes = self._packed(frame, slice(0, self.size[0]), slice(0, self.size[1]))
        return F.avg_pool2d(planes.flip(self.flips), self._shrink, ceil_mode=True)

    def _estimate_flows(self) -> Tensor:
        grey = self.thumbnails.mean(dim=1, keepdim=True)
        flows = grey.new_zeros(len(grey), 2, *grey.shape[-2:])
        if len(grey) > 1:
            flows[1:] = estimate_flow(grey[:1].expand_as(grey[1:]), grey[1:])
        return flows


def _moved(span: slice, shift: int, side: int) -> slice:
    """As far as the frame reaches."""
    shift = min(max(shift, -span.start), side - span.stop)
    return slice(span.start + shift, span.stop + shift)


def _read_frame(file: Path) -> _Frame:
    try:
        import rawpy
    except ImportError:
        raise InputError("reading a camera's RAW files needs rawpy: pip install 'raysr[raw]'") from None
    try:
        with file.open("rb") as stream, rawpy.imread(stream) as raw:
            return _frame_of(raw, file.name)
    except rawpy.LibRawError as error:
        raise InputError(
            f"{file.name} is damaged, or of a camera that this rawpy does not know ({type(error).__name__})"
        ) from error
    except OSError as error:
        raise RunError(f"{file.name} cannot be read ({error.strerror})") from error


def _frame_of(raw: Any, name: str) -> _Frame:
    pattern, letters = raw.raw_pattern, np.array(list(raw.color_desc.decode()))
    if (
        pattern is None
        or pattern.shape != (2, 2)
        or "".join(letters[pattern].flat) not in ("RGGB", "BGGR", "GRBG", "GBRG")
    ):
        raise InputError(
            f"{name} is no 2x2 Bayer mosaic. X-Trans, monochrome and already demosaiced files cannot be used."
        )
    mosaic, flip = raw.raw_image_visible, raw.sizes.flip
    mosaic = mosaic[: len(mosaic) // 2 * 2, : mosaic.shape[1] // 2 * 2]
    # The visible part can start on another colour than the whole sensor.
    channels = _upright(raw.raw_colors_visible[:2, :2], flip)
    black = np.array(raw.black_level_per_channel)[channels]
    if raw.white_level <= black.max():
        raise InputError(f"{name} has a white level of {raw.white_level}, which is not above its black level")
    stated = np.array(raw.camera_white_level_per_channel or [0] * 4)[channels]
    saturation = np.where(stated > black, np.minimum(stated, raw.white_level), raw.white_level)
    red, green, blue = raw.camera_whitebalance[:3]
    balance = torch.tensor([red, green, blue]) / green if min(red, green, blue) > 0 else None
    mosaic = _upright(mosaic, flip).copy()
    return _Frame(mosaic, letters[channels], black, raw.white_level, saturation, balance, _rgb2cam(raw))


def _upright(array: np.ndarray, flip: int) -> np.ndarray:
    """`flip` is LibRaw's: 1 mirrors, 2 turns upside down, and 4 then transposes."""
    mirrored = array[:: -1 if flip & 2 else 1, :: -1 if flip & 1 else 1]
    return mirrored.T if flip & 4 else mirrored


def _rgb2cam(raw: Any) -> Tensor | None:
    """From the file's own matrix, which every DNG has, or else from LibRaw's table of cameras."""
    own, known = raw.color_matrix[:, :3], raw.rgb_xyz_matrix[:3]
    if abs(np.linalg.det(own)) > 1e-6:
        return torch.from_numpy(np.linalg.inv(own)).float()
    return sensor_matrix(known) if abs(np.linalg.det(known)) > 1e-6 else None
