"""A model, or bicubic, made ready to enlarge pictures of any size."""

import itertools
import math
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from raysr.data.images.appearance import Appearance
from raysr.data.images.codec import BadImageError, Picture, read_picture
from raysr.errors import InputError, RunError
from raysr.models.bicubic import Bicubic
from raysr.models.reference import clip_form, example_inputs
from raysr.models.upscale.encoding import Output
from raysr.models.upscale.half import half_if_close
from raysr.models.upscale.pictures import PictureNetwork, on_stills, self_ensemble
from raysr.models.upscale.sizing import FinalSize, resized
from raysr.models.upscale.tiles import Batches, Tile, Tiling, takes_batches
from raysr.networks.channels import explaining_channels, other_channels
from raysr.networks.generators.compact import Compact
from raysr.networks.resemblance import warning_if_unlike
from raysr.networks.tiling import (
    FOR_PICTURES,
    LARGEST_TENSOR,
    Enlargement,
    Network,
    Overlap,
    bytes_per_pixel,
    choose_tile,
    retry_with_smaller_tiles,
)
from raysr.system.memory import is_out_of_memory
from raysr.system.threads import in_threads
from raysr.training.device.precision import strict_fp32
from raysr.training.interface.saved_model import FolderUpscaler, SavedModel, Upscaling

T = TypeVar("T")
Result = TypeVar("Result")
Progress = Callable[[float], None]
"""Is told the share of one input that is done."""

_SMALLEST_TILE = 16
_BICUBIC_TILE = 512
# In input pixels. On a CPU only small pictures gain from a batch, and a GPU's takes one frame of 1080p.
_CPU_BATCH, _GPU_BATCH = 2**16, 2**21
_RECYCLED_TENSOR = 31 * 2**20  # the C allocator takes a larger one from the system each time
_LARGEST_AHEAD = 2**27


def _in_layout(network: Network, layout: torch.memory_format) -> Network:
    return lambda images: network(images.contiguous(memory_format=layout))


class Upscaler:
    """Runs a model in tiles and batches, and resizes its output to the `final` size."""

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
        self.final = final or FinalSize(model.scale)
        self._batches, self._layout = Batches(_CPU_BATCH), torch.contiguous_format
        self.batches_files = model.device.type != "cpu"
        """Whether a folder's images share batches. A CPU gains little, and a batch rounds in its own way."""
        self._threads = 1
        """How many tiles run side by side, each on a core of its own."""
        self._untiled = 0
        """The most pixels of a picture that is run whole, whatever its sides."""
        if isinstance(model, Bicubic):
            if final is None:
                raise InputError("bicubic needs a --scale or a --size")
            if ensemble:
                raise InputError("bicubic gives the same picture when it is flipped, so leave out --ensemble")
            self._tile, self._threads = tile or _BICUBIC_TILE, torch.get_num_threads()
            return
        model.require_lr_alone()
        if isinstance(model, Upscaling) and model.channels not in (1, 3):
            raise other_channels(str(model.file), model.channels)
        if ensemble and isinstance(model, FolderUpscaler):
            raise InputError("a flipped burst is no longer RGGB, so leave out --ensemble")
        self._choose_tiles(model)
        if tile is not None:
            self._tile, self._untiled = tile, 0
            if model.device.type == "cpu":  # which cannot retry when memory runs out
                self._batches.limit((tile + self._overlap.shared) ** 2)

    def _choose_tiles(self, model: SavedModel) -> None:
        probe = torch.zeros_like(example_inputs(model, 1)[0], device=model.device)
        with explaining_channels(str(model.file), probe.shape[-3]):
            per_pixel = bytes_per_pixel(model.module, probe)
        fitting = int(LARGEST_TENSOR / per_pixel)
        self._tile = choose_tile(per_pixel)
        self._untiled = min(fitting, (self._tile + FOR_PICTURES.shared) ** 2)
        if type(model.module) is Compact:
            self._overlap = Overlap(context=model.module.reach, fade=0, grid=1)
        if model.device.type != "cpu":
            self._untiled = min(fitting, _GPU_BATCH)
            self._batches = Batches(self._untiled)
        elif type(model.module) is Compact:
            # Its layers are too short to share out well, and it keeps no state that threads would mix up.
            self._threads, self._layout = torch.get_num_threads(), torch.channels_last
            self._untiled = min(int(_RECYCLED_TENSOR / per_pixel), self._untiled)
            self._tile = max(math.isqrt(self._untiled) - self._overlap.shared, 4 * self._overlap.shared)
        self._batches.limit(self._untiled)
        if isinstance(model, Upscaling):
            with strict_fp32():
                if clip_form(model) or not takes_batches(model.module, model.channels, model.device):
                    self._batches.limit(0)

    def read(self, source: Path, page: int | None = None) -> Enlargement:
        """An image, a TIFF's page, or a burst's folder."""
        if isinstance(self.model, FolderUpscaler):
            return self.model.enlargement(source)
        try:
            return self._enlarging(read_picture(source, page))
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
        return self._enlarging(Picture(np.atleast_3d(array)))

    def enlarge_array(self, array: np.ndarray, size: tuple[int, int] | None = None) -> np.ndarray:
        """The result has the array's type and its number of axes."""
        pixels = self.run(self.read_array(array), Output.whole, size=size)
        if array.dtype.kind == "f":
            pixels = (pixels / np.float32(65535)).astype(array.dtype)
        return pixels[..., 0] if array.ndim == 2 else pixels

    def enlarge_frames(
        self, frames: Iterable[np.ndarray], size: tuple[int, int] | None = None, *, is_deep: bool = True
    ) -> Generator[np.ndarray, None, None]:
        """One output for each HWC frame of uint8 or uint16, in order. `size` is their height and width.

        Without `is_deep`, frames of uint16 end up in 8 bits, so they may get half precision. A repeated frame
        gives the same array again. Close the generator if it is left unfinished.
        """
        ahead = self.enlarge_ahead(map(Picture, frames), size, is_deep=is_deep, in_batches=True)
        with closing(ahead) as results:
            for picture, is_repeat, enlarged in results:
                if enlarged is not None:
                    pixels = enlarged.pixels
                elif not is_repeat:
                    pixels = self.run(self._enlarging(picture, is_deep), Output.whole, size=size)
                yield pixels

    def fits_ahead(self, size: int) -> bool:
        """Whether the output for an input of this many bytes is small enough for several to be held."""
        return size * self._scale**2 <= _LARGEST_AHEAD // min(self._threads, 4)

    def enlarge_ahead(
        self,
        pictures: Iterable[Picture],
        size: tuple[int, int] | None = None,
        *,
        is_deep: bool = True,
        in_batches: bool,
    ) -> Generator[tuple[Picture, bool, Picture | None], None, None]:
        """Each picture, whether it repeats the one before, and its output. Several are worked on at once.

        One that is too large for that, or whose batch fails, has no output. It is for `run`, which retries
        with less memory and raises the error.
        """
        batches = self._batches if in_batches else Batches(0)
        groups = batches.of(_marking_repeats(pictures), lambda marked: marked[0].pixels.shape[:2])
        closed, pixels = threading.Event(), None
        enlarge = partial(self._enlarge_group, size=size, is_deep=is_deep, closed=closed)
        with strict_fp32(), self._mapping(enlarge, groups) as results:
            try:
                for picture, is_repeat, computed in itertools.chain.from_iterable(results):
                    pixels = pixels if is_repeat else computed
                    if pixels is None:
                        yield picture, is_repeat, None
                    else:
                        factor = pixels.shape[1] / picture.pixels.shape[1]
                        yield picture, is_repeat, Picture(pixels, picture.appearance.enlarged(factor))
            finally:
                closed.set()

    def _enlarge_group(
        self,
        group: Sequence[tuple[Picture, bool]],
        size: tuple[int, int] | None,
        is_deep: bool,
        closed: threading.Event,
    ) -> list[tuple[Picture, bool, np.ndarray | None]]:
        tilings, computed = {}, {}
        try:
            for index, (picture, is_repeat) in enumerate(group):
                job = self._enlarging(picture, is_deep)
                final = size or self._final_size(job)
                final_bytes = math.prod(final) * job.channels * job.dtype.itemsize
                if not is_repeat and self.fits_ahead(
                    max(picture.pixels.nbytes, final_bytes // self._scale**2)
                ):
                    tilings[index] = self._tiling(job, self._step(job)), final
            tiles = itertools.chain.from_iterable(tiling.tiles() for tiling, _ in tilings.values())
            batches = self._batches.of(tiles, lambda tile: tile.size)
            outputs = itertools.chain.from_iterable(self._run_unless(closed, batch) for batch in batches)
            for index, (tiling, final) in tilings.items():
                computed[index] = _output(tiling, outputs, final).whole()
        except Exception as error:
            if not isinstance(error, InputError | RunError) and not is_out_of_memory(error):
                raise
        return [(*marked, computed.get(index)) for index, marked in enumerate(group)]

    def _run_unless(self, closed: threading.Event, tiles: Sequence[Tile]) -> list[np.ndarray]:
        if closed.is_set():  # so that an interrupt waits for a tile, and not for a picture
            raise RunError("the output is no longer wanted")
        return self._batches.run(tiles)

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
        final, first_step = size or self._final_size(job), self._step(job)

        def attempt(step: int) -> T:
            tiling = self._tiling(job, step)
            batches = self._batches.of(tiling.tiles(), lambda tile: tile.size)
            with self._mapping(self._batches.run, batches) as outputs:
                return use(_output(tiling, itertools.chain.from_iterable(outputs), final, progress))

        result, step = retry_with_smaller_tiles(attempt, job.size, first_step)
        if step < first_step:
            self._tile, self._untiled = min(self._tile, step), 0
        return result

    def _final_size(self, job: Enlargement) -> tuple[int, int]:
        # A burst's input is counted in the pixels of its mosaic, as its scale is.
        return self.final.of(job.shape[0] // self._scale, job.shape[1] // self._scale)

    def _step(self, job: Enlargement) -> int:
        return max(job.size) if math.prod(job.size) <= self._untiled else self._tile

    def _tiling(self, job: Enlargement, step: int) -> Tiling:
        # With an alpha channel, the filling of hidden colours looks further than the network.
        return Tiling(job, step, self._overlap if job.channels in (1, 3) else FOR_PICTURES)

    def _mapping(
        self, function: Callable[[T], Result], items: Iterator[T]
    ) -> AbstractContextManager[Iterator[Result]]:
        """In threads if there is an item for each. Otherwise torch shares out every layer over the cores."""
        first = list(itertools.islice(items, self._threads))
        items = itertools.chain(iter(first), items)
        if len(first) < max(self._threads, 2):
            return nullcontext(map(function, items))
        return in_threads(function, items, threads=self._threads, ahead=2 * self._threads)

    def _enlarging(self, picture: Picture, is_deep: bool = True) -> Enlargement:
        needs_16_bits = is_deep and picture.pixels.dtype != np.uint8
        return (self._exact_network if needs_16_bits else self._8_bit_network).enlargement(picture)

    @cached_property
    def _exact_network(self) -> PictureNetwork:
        return self._picture_network(may_halve=False)

    @cached_property
    def _8_bit_network(self) -> PictureNetwork:
        return self._picture_network(may_halve=self.model.device.type == "cuda")

    def _picture_network(self, *, may_halve: bool) -> PictureNetwork:
        model = self.model
        if isinstance(model, Bicubic):  # the final resizing does it all
            return PictureNetwork(torch.clone, scale=1, channels=1, device=torch.device("cpu"))
        if not isinstance(model, Upscaling):
            raise model.refusal("take one image. Name a folder of frames.")
        network = _in_layout(model.module, self._layout)
        if form := clip_form(model):
            network = on_stills(network, form)
        if may_halve:
            with strict_fp32():
                network = half_if_close(network, model.channels, model.device)
        network = self_ensemble(network) if self.options["ensemble"] else network
        network = warning_if_unlike(network, str(model.file))
        return PictureNetwork(network, scale=model.scale, channels=model.channels, device=model.device)


def _output(
    tiling: Tiling,
    outputs: Iterator[np.ndarray],
    size: tuple[int, int],
    progress: Progress = lambda share: None,
) -> Output:
    job = tiling.job
    appearance = (job.appearance or Appearance()).enlarged(size[1] / job.size[1])
    return resized(Output(job.shape, job.dtype, tiling.joined(outputs, progress), appearance), size)


def _marking_repeats(pictures: Iterable[Picture]) -> Iterator[tuple[Picture, bool]]:
    before = None
    for picture in pictures:
        pixels = picture.pixels
        yield picture, before is not None and before.dtype == pixels.dtype and np.array_equal(before, pixels)
        before = pixels
