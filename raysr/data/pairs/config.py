"""The keys that name a set of LR/HR pairs."""

import os
import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from raysr.config.fields import Count, Location, Section, resolve_location
from raysr.config.marks import Mark
from raysr.data.images.formats import EXTENSIONS, Extensions
from raysr.errors import InputError
from raysr.redaction import redact_values


def _read_locations(value: Any, info: ValidationInfo) -> str | tuple[str, ...]:
    """One folder or several. A pydantic union would report each mistake twice."""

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


Locations = Annotated[
    str | tuple[str, ...], BeforeValidator(_read_locations, Location | list[Location]), Mark.READ
]


def each_location(locations: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (locations,) if isinstance(locations, str) else locations or ()


class PairsConfig(Section):
    hr: Locations
    """High-resolution images: a folder, an `.lmdb` folder, `builtin:photos/train` or `/val`, or a list.
    For training, also a folder of shards."""
    lr: Locations | None = None
    """Their low-resolution partners, in the same forms. Without it, MATLAB-style bicubic makes them."""
    lr_names: Annotated[str, BeforeValidator(_read_template)] | None = None
    """An LR file's name without its extension, such as `'{}x4'`, where `{}` is the HR file's."""
    find_lr: bool = True
    """Without `lr`, pair or refuse LR images that lie under `hr`. `false` takes every image there as HR."""
    list: Location | None = None
    """A meta-info file of BasicSR or Real-ESRGAN. Only the images or pairs that it names are used."""
    extensions: Extensions | None = None
    """Read only the files of these formats, such as `[png, jpg]`. Default: every image."""
    skip_bad: bool = False
    """Leave out unreadable, too small and unpaired images with a warning, instead of refusing to start."""

    @model_validator(mode="after")
    def _check_lr_names(self) -> Self:
        if self.lr_names is not None and self.lr is None:
            raise InputError(
                "names the files of `lr`, which is not set. Set `lr`, or remove this.", "lr_names"
            )
        return self


class CropsConfig(Section):
    patch: Count = 128
    """The side of a training crop in HR pixels, a multiple of the scale."""
    flip: bool = True
    """Mirror half of the crops left to right."""
    rotate: bool = True
    """Turn half of the crops upside down and transpose half; with `flip`, all eight orientations."""
    detail: Annotated[Count, Field(le=64)] = 1
    """Draw this many crops for each sample, and keep one, favouring those with more detail. Try 4."""

    @property
    def turn_chances(self) -> tuple[float, ...]:
        """That a crop is mirrored, turned upside down and transposed."""
        return tuple(0.5 if turned else 0.0 for turned in (self.flip, self.rotate, self.rotate))


class TrainPairsConfig(CropsConfig, PairsConfig):
    pass
