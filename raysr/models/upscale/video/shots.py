"""Running a model of clips over any number of frames, one shot at a time."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from raysr.data.images.codec import Picture
from raysr.data.video.cuts import shots
from raysr.errors import InputError
from raysr.models.upscale.encoding import Output
from raysr.models.upscale.pictures import PictureNetwork, fill_hidden, self_ensemble
from raysr.models.upscale.sizing import resized
from raysr.models.upscale.upscaler import Upscaler
from raysr.networks.clips import ClipForm, run_on_frames
from raysr.networks.resemblance import warning_if_unlike
from raysr.networks.tiling import Enlargement

# A recurrent network holds features and outputs for every frame that it is given at once.
_SHORTEST_SPAN, _LONGEST_SPAN = 4, 32
_BYTES_FOR_A_SPAN = 2**31
_FEATURE_BYTES = 2 * 64 * 4
"""For each input pixel: BasicVSR's, in both directions."""
_LARGEST_TILE = 608**2


class _Frame(NamedTuple):
    picture: Picture
    colours: np.ndarray
    """What the network sees. A repeated frame has the same array."""


def enlarge_shots(
    upscaler: Upscaler, pictures: Iterable[Picture], size: tuple[int, int] | None = None
) -> Generator[Callable[[], Picture], None, None]:
    """For each picture, in order, a function that computes its output. Those not called cost no network.

    No call of the network has frames from both sides of a cut.
    """
    for shot in shots(_prepared(pictures), lambda frame: frame.picture.pixels):
        for _, alike in itertools.groupby(shot, lambda frame: (frame.colours.shape, frame.colours.dtype)):
            yield from _Shot(upscaler, size).enlarged(alike)


def _prepared(pictures: Iterable[Picture]) -> Iterator[_Frame]:
    before = None
    for picture in pictures:
        colours = fill_hidden(picture.pixels) if picture.pixels.shape[2] in (2, 4) else picture.pixels
        if before is None or before.dtype != colours.dtype or not np.array_equal(before, colours):
            before = colours
        yield _Frame(picture, before)


class _Shot:
    def __init__(self, upscaler: Upscaler, size: tuple[int, int] | None) -> None:
        model: Any = upscaler.model
        self._upscaler, self._size, self._scale = upscaler, size, model.scale
        self._form: ClipForm = model.clips
        module = self_ensemble(model.module) if upscaler.options["ensemble"] else model.module
        self._module = warning_if_unlike(module, str(model.file))
        self._network = PictureNetwork(
            self._on_frames, scale=model.scale, channels=model.channels, device=model.device
        )
        self._last: tuple[list[_Frame], np.ndarray] | None = None

    def enlarged(self, frames: Iterator[_Frame]) -> Iterator[Callable[[], Picture]]:
        first = next(frames)
        # `_on_frames` has taken the middle frame of a window that gives all.
        form = ClipForm(frames=self._form.frames)
        run = self._span if form.is_recurrent else lambda window: partial(self._window, window)
        return run_on_frames(run, itertools.chain([first], frames), form, span=self._span_for(first))

    def _span_for(self, frame: _Frame) -> int:
        pixels, enlarged = frame.colours[..., 0].size, self._scale**2
        in_tile = min(pixels, _LARGEST_TILE) * (_FEATURE_BYTES + 2 * 4 * 3 * enlarged)
        fitting = _BYTES_FOR_A_SPAN // (in_tile + frame.colours.nbytes * enlarged)
        return min(max(fitting, _SHORTEST_SPAN), _LONGEST_SPAN)

    def _window(self, frames: list[_Frame]) -> Picture:
        if self._last is None or any(
            a.colours is not b.colours for a, b in zip(self._last[0], frames, strict=True)
        ):
            self._last = frames, self._run(frames, 1)
        return self._finished(frames[len(frames) // 2].picture, self._last[1])

    def _span(self, frames: list[_Frame]) -> list[Callable[[], Picture]]:
        outputs = cache(lambda: np.split(self._run(frames, len(frames)), len(frames), axis=2))

        def finished(index: int) -> Picture:
            return self._finished(frames[index].picture, outputs()[index])

        return [partial(finished, index) for index in range(len(frames))]

    def _run(self, frames: list[_Frame], count: int) -> np.ndarray:
        """The `count` outputs as the channels of one picture, so that it is tiled as any other is."""
        jobs = [self._network.enlargement(Picture(frame.colours)) for frame in frames]
        first = jobs[0]

        def render(rows: slice, columns: slice) -> Tensor:
            assert first.network is not None
            return first.network(torch.stack([job.render(rows, columns) for job in jobs])).flatten(0, 1)

        job = Enlargement(first.size, first.scale, count * first.channels, first.dtype, render)
        return self._upscaler.run(job, Output.whole, size=job.shape[:2])

    def _on_frames(self, frames: Tensor) -> Tensor:
        """TCHW in and out. A window gives one frame."""
        output, form = self._module(frames[None].contiguous()), self._form
        leading = (1,) if form.gives_middle else (1, len(frames))
        if output.shape[:-3] != leading:
            raise InputError(f"the network turned {len(frames)} frames into the shape {list(output.shape)}")
        if form.gives_middle:
            return output
        return output[0] if form.is_recurrent else output[:, len(frames) // 2]

    def _finished(self, picture: Picture, colours: np.ndarray) -> Picture:
        """With its alpha, which is enlarged by bicubic, and at the final size."""
        height, width, channels = picture.pixels.shape
        if channels in (2, 4):
            colours = np.dstack((colours, _resized(picture.pixels[..., -1:], colours.shape[:2])))
        size = self._size or self._upscaler.final.of(height, width)
        return Picture(_resized(colours, size), picture.appearance.enlarged(size[1] / width))


def _resized(pixels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Never a view, which would keep a whole span's outputs."""
    if pixels.shape[:2] == size:
        return np.ascontiguousarray(pixels)
    return resized(Output(pixels.shape, pixels.dtype, [pixels]), (size[0], size[1])).whole()
