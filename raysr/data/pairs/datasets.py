"""LR/HR pairs: random aligned crops for training, whole images for validation."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import torch
from pydantic import BeforeValidator, ValidationInfo, model_validator

from raysr.config.fields import Count, Location, Section, resolve_location
from raysr.data.images.codec import to_float
from raysr.data.images.listing import EXTENSIONS, ImageFile
from raysr.data.imageset import ImageSet
from raysr.data.pairs.opening import open_pairs
from raysr.data.source import Batch, shuffled_indices, uniform_draws
from raysr.errors import InputError
from raysr.redaction import redact_values

logger = logging.getLogger(__name__)

_OVERLAPS_NAMED = 5


def _read_locations(value: Any, info: ValidationInfo) -> str | tuple[str, ...]:
    """By hand, since a union would report a mistake once for each of its forms."""

    def read(one: Any) -> str:
        if not (isinstance(one, str | os.PathLike) or type(one) is int):
            raise InputError(f"expected a folder or a list of folders, not {redact_values(one)!r:.80}")
        return resolve_location(str(one), (info.context or {}).get("folder"))

    if not isinstance(value, list | tuple):
        return read(value)
    if not value:
        raise InputError("the list is empty. Name at least one folder.")
    return tuple(map(read, value))


def _read_template(value: Any) -> str:
    if not (isinstance(value, str) and re.fullmatch(r"[^{}/\\]*\{0?\}[^{}/\\]*", value)):
        raise InputError(
            f"expected a file name with one {{}} for the HR image's name, in quotes, such as '{{}}x4'; "
            f"not {value!r:.80}"
        )
    if value.lower().endswith(EXTENSIONS):
        raise InputError(f"leave out the extension, as in '{value.rpartition('.')[0]}'")
    return value


_Locations = Annotated[str | tuple[str, ...], BeforeValidator(_read_locations)]


class _PairsConfig(Section):
    hr: _Locations
    """High-resolution images: a folder, an `.lmdb` folder, `builtin:photos/train` or `/val`, or a list."""
    lr: _Locations | None = None
    """Their low-resolution partners, in the same forms. Without it, MATLAB-style bicubic makes them."""
    lr_names: Annotated[str, BeforeValidator(_read_template)] | None = None
    """An LR file's name without its extension, such as `'{}x4'`, where `{}` is the HR file's."""
    list: Location | None = None
    """A meta-info file of BasicSR or Real-ESRGAN. Only the images or pairs that it names are used."""

    @model_validator(mode="after")
    def _check_lr_names(self) -> Self:
        if self.lr_names is not None and self.lr is None:
            raise InputError(
                "names the files of `lr`, which is not set. Set `lr`, or remove this.", "lr_names"
            )
        return self


class TrainPairsConfig(_PairsConfig):
    patch: Count = 128
    """The side of a training crop in HR pixels, a multiple of the scale."""
    flip: bool = True
    """Mirror half of the crops left to right."""
    rotate: bool = True
    """Turn half of the crops upside down and transpose half; with `flip`, all eight orientations."""
    skip_bad: bool = False
    """Leave out unreadable, too small and unpaired images with a warning, instead of refusing to start."""


class ValPairsConfig(_PairsConfig):
    skip_bad: bool = False
    """Leave out unreadable and unpaired images with a warning, instead of refusing to start."""


class TrainPairs:
    """A `BatchSource` of `lr` and `hr` crops, NCHW, uint8 or uint16. An epoch crops each image once."""

    def __init__(self, config: TrainPairsConfig, *, scale: int, channels: int = 3, seed: int = 0) -> None:
        if config.patch % scale:
            raise InputError(
                f"the scale {scale} does not divide the patch {config.patch}. "
                f"Use a multiple of it, such as {config.patch + -config.patch % scale}.",
                key="patch",
            )
        self._hr, self._lr = open_pairs(
            config.hr,
            config.lr,
            scale=scale,
            channels=channels,
            min_size=config.patch,
            skip_bad=config.skip_bad,
            lr_names=config.lr_names,
            list_file=config.list,
        )
        self._scale = scale
        self._channels = channels
        self._seed = seed
        self._lr_patch = config.patch // scale
        self._corner_counts = self._lr.sizes - self._lr_patch + 1
        self._turn_chances = 0.5 * np.array([config.flip, config.rotate, config.rotate])
        self._lr_dtype, self._hr_dtype = self._lr.dtype, self._hr.dtype

    def __len__(self) -> int:
        return len(self._hr)

    @property
    def digests(self) -> list[str]:
        """A hash of each HR image's pixels."""
        return self._hr.digests

    def batch(self, positions: range) -> Batch:
        indices = shuffled_indices(self._seed, positions, len(self))
        draws = uniform_draws(self._seed, positions, "crop", 5)
        corners = (draws[:, :2] * self._corner_counts[indices]).astype(np.int64)
        turns = draws[:, 2:] < self._turn_chances
        crops = list(map(_Crop, indices.tolist(), *corners.T.tolist(), *turns.T.tolist()))
        return {
            "lr": self._cut(self._lr, crops, 1, self._lr_dtype),
            "hr": self._cut(self._hr, crops, self._scale, self._hr_dtype),
        }

    def _cut(self, images: ImageSet, crops: list["_Crop"], scale: int, dtype: np.dtype) -> torch.Tensor:
        side = self._lr_patch * scale
        batch = np.empty((len(crops), self._channels, side, side), dtype)
        for sample, crop in zip(batch, crops, strict=True):
            top, left = crop.top * scale, crop.left * scale
            # Turning a compact copy is much faster than reading the large image backwards or by columns.
            patch = images[crop.image][top : top + side, left : left + side].copy(order="K")
            patch = patch[:: -1 if crop.upside_down else 1, :: -1 if crop.mirrored else 1]
            sample[...] = patch.transpose(2, 1, 0) if crop.transposed else patch.transpose(2, 0, 1)
            if patch.dtype != dtype:
                sample *= 257  # an 8-bit image among 16-bit ones: 255 becomes 65535
        return torch.from_numpy(batch)


class _Crop(NamedTuple):
    """Where a sample comes from, in LR pixels."""

    image: int
    top: int
    left: int
    mirrored: bool
    upside_down: bool
    transposed: bool


class Pair(NamedTuple):
    name: str
    lr: torch.Tensor
    hr: torch.Tensor


class ValPairs:
    """A sequence of whole pairs, CHW float32, with HR trimmed to scale x LR."""

    def __init__(self, config: ValPairsConfig, *, scale: int, channels: int = 3, min_size: int = 1) -> None:
        side = min_size + -min_size % scale
        self._hr, self._lr = open_pairs(
            config.hr,
            config.lr,
            scale=scale,
            channels=channels,
            min_size=side,
            skip_bad=config.skip_bad,
            lr_names=config.lr_names,
            list_file=config.list,
        )
        self._scale = scale
        self.names = unique_stems(self._hr.files)

    def __len__(self) -> int:
        return len(self._hr)

    def __getitem__(self, index: int) -> Pair:
        lr = self._lr[index]
        hr = self._hr[index][: lr.shape[0] * self._scale, : lr.shape[1] * self._scale]
        return Pair(self.names[index], to_float(lr), to_float(hr))

    def __iter__(self) -> Iterator[Pair]:
        return (self[index] for index in range(len(self)))

    @property
    def digests(self) -> list[str]:
        """A hash of each HR image's pixels, before trimming."""
        return self._hr.digests

    @property
    def lr_digests(self) -> list[str]:
        return self._lr.digests


def warn_about_overlap(training_digests: list[str], val: ValPairs, set_name: str) -> None:
    """Warn if the validation set has images that are trained on, under whatever name."""
    trained = set(training_digests)
    names = [name for name, digest in zip(val.names, val.digests, strict=True) if digest in trained]
    if names:
        listing = ", ".join(names[:_OVERLAPS_NAMED]) + (", ..." if len(names) > _OVERLAPS_NAMED else "")
        logger.warning(
            f"The validation set '{set_name}' shares {len(names)} of its {len(val)} images with the training "
            f"set ({listing}), so its scores will flatter the model. Remove them from one of the two."
        )


def unique_stems(files: list[ImageFile]) -> list[str]:
    """`a.png` is `a`, unless there is an `a.jpg` too: then they are `a_png` and `a_jpg`.

    Where names repeat from folder to folder, all begin with their folder's number, as in `2/a`.
    """
    # Outputs are saved under these. A Windows archive can leave `\` in names, and a list can use `..`.
    parts = (file.stem.replace("\\", "_").split("/") for file in files)
    stems = ["/".join(part for part in each if part not in ("", "..")) for each in parts]
    folders = [file.folder for file in files]
    if len(set(zip(folders, stems, strict=True))) > len(set(stems)):
        numbers = {folder: number for number, folder in enumerate(dict.fromkeys(folders), 1)}
        stems = [f"{numbers[folder]}/{stem}" for folder, stem in zip(folders, stems, strict=True)]
    counts = Counter(stems)
    taken, names = set(counts), []
    for file, name in zip(files, stems, strict=True):
        if counts[name] > 1:
            name = f"{name}_{file.path.suffix[1:]}"
            while name in taken:
                name += "_"
            taken.add(name)
        names.append(name)
    return names
