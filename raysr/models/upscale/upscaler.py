"""A model, or bicubic, made ready to enlarge pictures of any size."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from raysr.data.images.codec import BadImageError, Picture, read_picture
from raysr.errors import InputError, RunError
from raysr.models.bicubic import Bicubic
from raysr.models.reference import example_inputs
from raysr.models.upscale.encoding import Output
from raysr.models.upscale.pictures import enlarging, self_ensemble
from raysr.models.upscale.sizing import FinalSize, resized
from raysr.networks.generators.compact import Compact
from raysr.networks.resemblance import warning_if_unlike
from raysr.networks.tiling import (
    FOR_PICTURES,
    Enlargement,
    Network,
    Overlap,
    choose_tile,
    enlarged_strips,
    retry_with_smaller_tiles,
)
from raysr.training.device.precision import strict_fp32
from raysr.training.interface.saved_model import FolderUpscaler, SavedModel, Upscaling

T = TypeVar("T")
Progress = Callable[[float], None]
"""Is told the share of one input that is done."""

_SMALLEST_TILE = 16
_BICUBIC_TILE = 512
_CACHED_TILE = 256  # a small network's layers then stay in the processor's cache


def _in_channels_last(network: Network) -> Network:
    return lambda image: network(image.contiguous(memory_format=torch.channels_last))


class Upscaler:
    """Runs a model in tiles, and resizes its output to the `final` size."""

    def __init__(
        self, model: SavedModel, *, final: FinalSize | None, tile: int | None, ensemble: bool
    ) -> None:
        if tile is not None and not (isinstance(tile, int) and tile >= _SMALLEST_TILE):
            raise InputError(f"--tile must be a whole number of at least {_SMALLEST_TILE}, not {tile!r}")
        if not isinstance(model, Upscaling | FolderUpscaler):
            raise model.refusal("enlarge images. That needs a `Model` with a `scale` and `channels`.")
        self.options: dict[str, Any] = {"final": final, "tile": tile, "ensemble": ensemble}
        """With which a cluster's workers make their own."""
        self.model, self._scale, self._overlap = model, model.scale, FOR_PICTURES
        if isinstance(model, Bicubic):
            if final is None:
                raise InputError("bicubic needs a --scale or a --size")
            if ensemble:
                raise InputError("bicubic gives the same picture when it is flipped, so leave out --ensemble")
            self.final, self._tile = final, tile or _BICUBIC_TILE
            return
        model.require_lr_alone()
        if ensemble and isinstance(model, FolderUpscaler):
            raise InputError("a flipped burst is no longer RGGB, so leave out --ensemble")
        network: Network = self_ensemble(model.module) if ensemble else model.module
        if type(model.module) is Compact:
            self._overlap = Overlap(context=model.module.reach, fade=0, grid=1)
            if model.device.type == "cpu":
                tile, network = tile or _CACHED_TILE, _in_channels_last(network)
        self._network = warning_if_unlike(network, str(model.file))
        probe = torch.zeros_like(example_inputs(model, 1)[0], device=model.device)
        self.final, self._tile = final or FinalSize(model.scale), tile or choose_tile(model.module, probe)

    def read(self, source: Path) -> Enlargement:
        """An image, or a burst's folder."""
        if isinstance(self.model, FolderUpscaler):
            return self.model.enlargement(source)
        try:
            return self._enlarging(read_picture(source))
        except BadImageError as error:
            raise InputError(error.reason) from error
        except OSError as error:
            raise RunError(f"cannot be read ({error.strerror})") from error

    def read_array(self, array: np.ndarray) -> Enlargement:
        """HW or HWC pixels. Floats become 16-bit levels."""
        if not (array.size and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4))):
            raise InputError(
                f"an image is an HW or HWC array of 1 to 4 channels, and this one's shape is {array.shape}"
            )
        if array.dtype.kind == "f":
            # Some room for the overshoot of resizing.
            if not -0.5 <= array.min() <= array.max() <= 1.5:
                raise InputError(
                    f"floats must lie in [0, 1], and these run from {array.min():g} to {array.max():g}"
                )
            array = np.rint(array.astype(np.float32).clip(0, 1) * 65535).astype(np.uint16)
        elif array.dtype not in (np.uint8, np.uint16):
            raise InputError(f"an image is an array of uint8, uint16 or floats, not of {array.dtype}")
        return self._enlarging(Picture(np.atleast_3d(array), None))

    def enlarge_array(self, array: np.ndarray, size: tuple[int, int] | None = None) -> np.ndarray:
        """The result has the array's type and its number of axes."""
        pixels = self.run(self.read_array(array), Output.whole, size=size)
        if array.dtype.kind == "f":
            pixels = (pixels / np.float32(65535)).astype(array.dtype)
        return pixels[..., 0] if array.ndim == 2 else pixels

    def enlarge_frames(
        self, frames: Iterable[np.ndarray], size: tuple[int, int] | None = None
    ) -> Iterator[np.ndarray]:
        """One output for each HWC frame of uint8 or uint16, in order. `size` is their height and width."""
        return (self.enlarge_array(frame, size) for frame in frames)

    @strict_fp32()
    def run(
        self,
        job: Enlargement,
        use: Callable[[Output], T],
        progress: Progress = lambda share: None,
        size: tuple[int, int] | None = None,
    ) -> T:
        """Gives `use` the output. Whenever memory runs out, it starts again, and keeps the smaller tile.

        `size` is a height and width in place of the final ones.
        """
        # A burst's input is counted in the pixels of its mosaic, as its scale is.
        scale = self._scale
        final = size or self.final.of(job.shape[0] // scale, job.shape[1] // scale)

        # With an alpha channel, the filling of hidden colours looks further than the network.
        overlap = self._overlap if job.channels in (1, 3) else FOR_PICTURES

        def attempt(tile: int) -> T:
            return use(
                resized(
                    Output(job.shape, job.dtype, enlarged_strips(job, tile, progress, overlap), job.profile),
                    final,
                )
            )

        result, self._tile = retry_with_smaller_tiles(attempt, job.size, self._tile)
        return result

    def _enlarging(self, picture: Picture) -> Enlargement:
        model = self.model
        if isinstance(model, Bicubic):  # the final resizing does it all
            return enlarging(picture, torch.clone, scale=1, channels=1, device=torch.device("cpu"))
        if not isinstance(model, Upscaling):
            raise model.refusal("take one image. Name a folder of frames.")
        return enlarging(
            picture, self._network, scale=model.scale, channels=model.channels, device=model.device
        )
