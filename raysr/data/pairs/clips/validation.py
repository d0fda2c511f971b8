"""Whole clips to score on. Their frames are read one at a time."""

import logging
import os
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import IO, NamedTuple

import numpy as np
import torch
from torch import Tensor

from raysr.data.degradation.pipeline import Degrader
from raysr.data.images.codec import to_float
from raysr.data.images.resize import shrink_pixels
from raysr.data.imageset import ImageSet
from raysr.data.pairs.clips.config import ScoredClipsConfig
from raysr.data.pairs.clips.footage import Clip, Footage
from raysr.data.pairs.clips.photos import as_stills, draws_for, moving_crops
from raysr.data.pairs.datasets import unique_stems
from raysr.data.pairs.degraded import degradation_digests
from raysr.data.pairs.interface import Input, Pair, ValidationSet
from raysr.data.pairs.opening import open_hr
from raysr.data.seeding import derive_seed
from raysr.data.source import uniform_draws
from raysr.errors import InputError, some_of, under_key
from raysr.system.heartbeat import beat
from raysr.system.long_tasks import with_progress

log = logging.getLogger(__name__)

_PHOTO_FRAMES = 7
_GLANCE = 16  # every so many pixels tell of nearly any frame that it is not flat


class _Clip(NamedTuple):
    name: str
    length: int
    digest: str
    with_hr: Sequence[int]
    flat: Collection[int]
    hr: Callable[[int], np.ndarray]
    lr: Callable[[int], np.ndarray] | None = None


class _Spool:
    """Clips of 8-bit frames in a temporary file, so that their length takes no memory."""

    def __init__(self) -> None:
        self._places: dict[int, tuple[int, torch.Size]] = {}

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as the set does)
        weakref.finalize(self, file.close)
        return file

    def __contains__(self, index: int) -> bool:
        return index in self._places

    def write(self, index: int, frames: Iterable[Tensor]) -> None:
        start = self._file.seek(0, os.SEEK_END)
        for frame in frames:
            beat()
            self._file.write(frame.numpy().tobytes())
        self._places[index] = start, frame.shape

    def read(self, index: int, frame: int) -> Tensor:
        start, shape = self._places[index]
        self._file.seek(start + frame * shape.numel())
        return torch.frombuffer(bytearray(self._file.read(shape.numel())), dtype=torch.uint8).view(shape)


class ValClips(ValidationSet):
    """An item is the middle one of a clip's scored frames. `input` and `target` give any frame."""

    def __init__(self, config: ScoredClipsConfig, *, scale: int, channels: int, min_size: int) -> None:
        self.config, self._scale = config, scale
        self.has_reference = bool(config.hr or config.photos)
        min_size += -min_size % scale
        self._files: Footage | ImageSet
        self._flat: set[str] = set()
        if config.photos is not None:
            with under_key("photos"):
                photos = open_hr(
                    as_stills(config, min_size), scale=scale, channels=channels, min_size=min_size
                )
            self._files, self._clips = photos, list(self._moving(photos, min_size))
        else:
            if not self.has_reference:
                config, min_size = config.model_copy(update={"hr": config.lr, "lr": None}), 1
            advice = "Scoring needs this much, for its border and for SSIM's window."
            self._files = Footage(config, scale=scale, channels=channels, min_size=min_size, advice=advice)
            self._clips = list(map(self._filmed, self._files.clips))
        self.origin = "given" if self.config.lr else "bicubic" if config.degradation is None else "degraded"
        self._degrader = None if config.degradation is None else Degrader(config.degradation, scale)
        if self._degrader:
            self._degrader.check_fits(max(clip.hr(clip.with_hr[0]).size for clip in self._clips))
            self.runs_user_code = bool(self._degrader.own_steps)
        self._degraded = _Spool()
        self._choose_scored()
        self.names = [clip.name for clip in self._clips]
        self.file_names = {name: name for name in self.names}

    def _filmed(self, clip: Clip) -> _Clip:
        flat = [
            frame for frame in with_progress(clip.with_hr, "Reading clips") if _is_flat(clip.hr.copy(frame))
        ]
        self._flat.update(side.digests[side.rows[frame]] for side in clip[1:] if side for frame in flat)
        lr = clip.lr.copy if clip.lr else None
        return _Clip(clip.name, clip.length, clip.digest, clip.with_hr, flat, clip.hr.copy, lr)

    def _moving(self, photos: ImageSet, min_size: int) -> Iterator[_Clip]:
        """Each photograph's pixels seed its path, so every run scores the same frames."""
        count = self.config.frames or _PHOTO_FRAMES
        for index, (name, digest) in enumerate(zip(unique_stems(photos.files), photos.digests, strict=True)):
            (shares,) = uniform_draws(derive_seed(0, 0, digest), [0], "motion", draws_for(count)).tolist()
            frames = partial(_moved, photos, index, shares, self.config.motion, min_size)
            yield _Clip(name, count, f"{digest} {count} {self.config.motion}", range(count), (), frames)

    def _choose_scored(self) -> None:
        ends, clips = self.config.skip_ends, self._clips
        scored, partly, flat = [], [], 0
        for clip in clips:
            wanted = [clip.length // 2] if self.config.middle_only else range(ends, clip.length - ends)
            frames = sorted(set(wanted).intersection(clip.with_hr))
            if len(frames) < len(wanted):
                partly.append(clip.name)
            scored.append([each for each in frames if not (self.has_reference and each in clip.flat)])
            flat += len(frames) - len(scored[-1])
        if partly:
            log.warning(f"Some LR frames of {some_of(partly)} have no HR image, so they are not scored.")
        if flat:
            log.warning(f"{flat:,} frame(s) of one colour are not scored, since their PSNR can be infinite.")
        if empty := [clip.name for clip, frames in zip(clips, scored, strict=True) if not frames]:
            if len(empty) == len(clips):
                raise InputError("no clip has a frame to score. Lower `skip_ends`, or name other clips.")
            log.warning(f"Leaving out {len(empty):,} clip(s) without a frame to score: {some_of(empty)}")
        self._clips = [clip for clip, frames in zip(clips, scored, strict=True) if frames]
        self.scored = [frames for frames in scored if frames]
        """For each clip, the frames that count."""

    def __len__(self) -> int:
        return len(self._clips)

    def __getitem__(self, index: int) -> Pair | Input:
        frame = self.middle(index)
        name, lr = self.names[index], self.input(index, frame)
        return Pair(name, lr, self.target(index, frame, lr)) if self.has_reference else Input(name, lr)

    def length(self, index: int) -> int:
        return self._clips[index].length

    def middle(self, index: int) -> int:
        return self.scored[index][len(self.scored[index]) // 2]

    def input(self, index: int, frame: int) -> Tensor:
        clip = self._clips[index]
        if self._degrader:
            if index not in self._degraded:
                self._degraded.write(index, self._degrade(clip, self._degrader))
            return self._degraded.read(index, frame) / 255
        if self.origin == "bicubic":
            return to_float(shrink_pixels(clip.hr(frame), self._scale))
        return to_float((clip.lr or clip.hr)(frame))

    def target(self, index: int, frame: int, lr: Tensor) -> Tensor:
        """Trimmed to scale x `lr`, which is any of the clip's inputs."""
        height, width = (side * self._scale for side in lr.shape[-2:])
        return to_float(self._clips[index].hr(frame)[:height, :width])

    def _degrade(self, clip: _Clip, degrader: Degrader) -> Iterator[Tensor]:
        """The clip's pixels seed it, so every run scores the same LR frames."""
        height, width = (side - side % self._scale for side in clip.hr(0).shape[:2])
        plan = degrader.plan(derive_seed(0, 0, clip.digest), 0, (height, width))
        frames = (to_float(clip.hr(frame)[:height, :width]) for frame in range(clip.length))
        return (frame.mul(255).round().byte() for frame in degrader.apply_to_clip(frames, plan))

    @property
    def digests(self) -> list[str]:
        return [clip.digest for clip in self._clips]

    @property
    def lr_digests(self) -> list[str]:
        config = self.config
        rules = repr((config.padding, config.skip_ends, config.middle_only, config.mirror))
        return [rules, *(degradation_digests(config.degradation) if config.degradation is not None else ())]

    @property
    def named_digests(self) -> list[tuple[str, str]]:
        return self._files.named_digests

    @property
    def by_digest(self) -> Mapping[str, str]:
        """Without the flat frames, since any two films may fade to the same black."""
        return {digest: name for digest, name in self._files.by_digest.items() if digest not in self._flat}


def _moved(
    photos: ImageSet, index: int, shares: list[float], motion: float, min_size: int, frame: int
) -> np.ndarray:
    return moving_crops(photos[index], shares, motion, min_size)[frame]


def _is_flat(pixels: np.ndarray) -> bool:
    return all((each == pixels[0, 0]).all() for each in (pixels[::_GLANCE, ::_GLANCE], pixels))
