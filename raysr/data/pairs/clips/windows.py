"""Where training's samples of clips come from: footage, shards or photographs. All give whole frames."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from raysr.data.imageset import ImageSet
from raysr.data.pairs.clips.config import WindowsConfig
from raysr.data.pairs.clips.footage import Footage
from raysr.data.pairs.clips.photos import as_stills, moving_crops
from raysr.data.pairs.clips.videos import are_unrelated
from raysr.data.pairs.config import each_location
from raysr.data.pairs.sharded import check_scale, checked_for_patch, open_training_images, refuse_other_lr
from raysr.data.sets import Images
from raysr.data.shards.images import ShardedImages
from raysr.data.shards.opening import refuse_folder_keys
from raysr.data.source import shuffled_indices
from raysr.errors import InputError, some_of, under_key

log = logging.getLogger(__name__)

_LOOKS_FOR_STILLS = 12


class Window(NamedTuple):
    """The HWC frames of one sample, in order."""

    hr: list[np.ndarray]
    """Only the middle one, if the set has no ground truth for the others."""
    lr: list[np.ndarray] | None = None


class Windows(ABC):
    epoch: int
    dtype: np.dtype[Any]
    has_lr = False
    lacks_hr = ""
    """A clip that has a ground truth for only some of its frames."""
    files: Footage | Images

    @abstractmethod
    def draw(self, seed: int, positions: Sequence[int]) -> np.ndarray:
        """The index of each position."""

    @abstractmethod
    @contextmanager
    def window(self, index: int, shares: Sequence[float]) -> Iterator[Window]:
        """The frames, for the block. `shares` are `draws_for` numbers in [0, 1)."""

    @abstractmethod
    def names_of(self, indices: np.ndarray) -> list[str]: ...

    @property
    def by_digest(self) -> Mapping[str, str]:
        return self.files.by_digest


def _middles(config: WindowsConfig, length: int, interval: int) -> range:
    """The frames of a clip that can be a sample's middle one."""
    before = config.frames // 2
    return range(before * interval, length - (config.frames - 1 - before) * interval)


def _frames_around(config: WindowsConfig, middle: int, length: int, share: float) -> list[int]:
    fitting = [each for each in config.intervals if middle in _middles(config, length, each)]
    interval = fitting[int(share * len(fitting))]
    return [middle + interval * (place - config.frames // 2) for place in range(config.frames)]


def _too_short(config: WindowsConfig, longest: int, advice: str) -> InputError:
    needed = (config.frames - 1) * min(config.intervals) + 1
    return InputError(
        f"a sample spans {needed} frames, and the longest clip has {longest}. {advice}", "frames"
    )


class FootageWindows(Windows):
    """An epoch has each frame once as the middle of a sample, except those too near a clip's end."""

    def __init__(self, config: WindowsConfig, *, scale: int, channels: int, held_out: Sequence[str]) -> None:
        advice = f"Each frame must hold the training crop, and `patch` is {config.patch}."
        self.files = Footage(
            config, scale=scale, channels=channels, min_size=config.patch, advice=advice, held_out=held_out
        )
        self._config, self._clips, self.has_lr = config, self.files.clips, config.lr is not None
        self.lacks_hr = next((clip.name for clip in self._clips if len(clip.with_hr) < clip.length), "")
        middles = []
        for clip in self._clips:
            possible = _middles(config, clip.length, min(config.intervals))
            middles.append(np.array([frame for frame in clip.with_hr if frame in possible], np.int32))
        self._middles = np.concatenate(middles)
        self._ends = np.cumsum([len(each) for each in middles])
        self.epoch = len(self._middles)
        if not self.epoch:
            raise _too_short(config, max(clip.length for clip in self._clips), "Lower this.")
        if short := [clip.name for clip, each in zip(self._clips, middles, strict=True) if not len(each)]:
            log.warning(f"Not training on {len(short):,} clip(s) shorter than a sample: {some_of(short)}")
        sources = {id(side.source): side.source for clip in self._clips for side in clip[1:] if side}
        deep = any(isinstance(each, ImageSet) and each.dtype == np.uint16 for each in sources.values())
        self.dtype = np.dtype(np.uint16 if deep else np.uint8)
        self._note_stills()

    def _note_stills(self) -> None:
        """Numbered photographs of one size would pass for a clip."""
        if self._config.frames == 1 or self.epoch < _LOOKS_FOR_STILLS:
            return
        for index in np.linspace(0, self.epoch - 1, _LOOKS_FOR_STILLS).astype(int).tolist():
            number, middle = self._place(index)
            frames = self._clips[number].lr or self._clips[number].hr
            if not isinstance(frames.source, ImageSet):
                return
            if not are_unrelated(frames.copy(middle - 1), frames.copy(middle)):
                return
        log.warning(
            "The frames of `data.train` do not resemble their neighbours. If they are still images, name "
            "them as `photos` in place of `hr`."
        )

    def _place(self, index: int) -> tuple[int, int]:
        return int(np.searchsorted(self._ends, index, side="right")), self._middles.item(index)

    def draw(self, seed: int, positions: Sequence[int]) -> np.ndarray:
        return shuffled_indices(seed, positions, self.epoch)

    @contextmanager
    def window(self, index: int, shares: Sequence[float]) -> Iterator[Window]:
        number, middle = self._place(index)
        clip = self._clips[number]
        frames = _frames_around(self._config, middle, clip.length, shares[0])
        sides = [(clip.hr, [middle] if self.lacks_hr else frames), *([(clip.lr, frames)] if clip.lr else [])]
        yield Window(*([side.pixels(frame) for frame in wanted] for side, wanted in sides))
        for side, wanted in sides:
            side.release(wanted)

    def names_of(self, indices: np.ndarray) -> list[str]:
        places = map(self._place, indices.tolist())
        return [f"{self._clips[number].name}, frame {middle}" for number, middle in places]


class _ImageWindows(Windows):
    files: Images

    def __init__(self, config: WindowsConfig, images: Images, purpose: str) -> None:
        self._config, self._purpose = config, purpose
        self.files, self.epoch, self.dtype = images, images.epoch, images.dtype

    def draw(self, seed: int, positions: Sequence[int]) -> np.ndarray:
        return self.files.draw(seed, positions, self._purpose)

    def names_of(self, indices: np.ndarray) -> list[str]:
        return self.files.names_of(indices)


class ShardWindows(_ImageWindows):
    """An image of these shards is a strip: the frames of a short clip, one below the other."""

    def __init__(self, config: WindowsConfig, *, scale: int, channels: int, batch_size: int) -> None:
        shrink = config.shrink if config.shrink > 1 else None
        refuse_folder_keys(
            list=config.list, exclude=config.exclude or None, extensions=config.extensions, shrink=shrink
        )
        refuse_other_lr(config.hr, config.lr)
        strips = ShardedImages(
            each_location(config.hr), channels=channels, batch_size=batch_size, patch=config.patch, clips=True
        )
        self._length = strips.frames
        self._middles = _middles(config, self._length, min(config.intervals))
        if not self._middles:
            raise _too_short(config, self._length, "Lower this, or write the shards with more `--frames`.")
        has_pairs = any(each.index.scale for each in strips.folders)
        self.has_lr = config.lr is not None or (has_pairs and not (config.degradation or config.photos))
        strips = checked_for_patch(strips, config.patch, config.patch, skip_bad=config.skip_bad)
        if self.has_lr:
            check_scale(strips, scale)
            strips, self._lr = strips.paired(scale, given=True)
        super().__init__(config, strips, "order")

    @contextmanager
    def window(self, index: int, shares: Sequence[float]) -> Iterator[Window]:
        middle = self._middles[int(shares[1] * len(self._middles))]
        frames = _frames_around(self._config, middle, self._length, shares[0])
        strips = [self.files[index], *([self._lr[index]] if self.has_lr else [])]
        clips = (np.split(strip, self._length) for strip in strips)
        yield Window(*([clip[frame] for frame in frames] for clip in clips))


class PhotoWindows(_ImageWindows):
    def __init__(
        self, config: WindowsConfig, *, scale: int, channels: int, batch_size: int, held_out: Sequence[str]
    ) -> None:
        with under_key("photos"):
            photos = open_training_images(
                as_stills(config, config.patch),
                scale=scale,
                channels=channels,
                batch_size=batch_size,
                min_size=config.patch,
                held_out=held_out,
            )
        super().__init__(config, photos, "order/photos")

    @contextmanager
    def window(self, index: int, shares: Sequence[float]) -> Iterator[Window]:
        yield Window(moving_crops(self.files[index], shares, self._config.motion, self._config.patch))
