"""The catalog of the kinds of set that hold bursts: photographs, recorded bursts, or a user's dataset."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Self

from pydantic import model_validator

from raysr.config.fields import Count, Location
from raysr.config.parts import Catalog, Part
from raysr.data.images.formats import Extensions
from raysr.data.images.listing import ImageFolder
from raysr.data.images.shard_folder import holds_shards, refuse_shards
from raysr.data.imageset import ImageSet
from raysr.data.pairs.lr_under_hr import refuse_lr_images
from raysr.data.sets import Kind, Kinds
from raysr.data.shards.images import ShardedImages
from raysr.data.shards.opening import refuse_folder_keys
from raysr.errors import InputError, under_key
from raysr.styles.burst.data.layouts import find_layout
from raysr.styles.burst.data.photos import TrainPhotos, ValPhotos
from raysr.styles.burst.data.recorded import RecordedBursts
from raysr.styles.burst.data.sets import OwnBursts, TrainBursts, ValBursts
from raysr.styles.burst.data.synthesis import Synthesis


class BurstKind(Kind):
    """The base of a section that describes a set of bursts, and opens it."""

    @property
    def is_synthesised(self) -> bool:
        return False

    def open(self, synthesis: Synthesis, min_size: int) -> ValBursts:
        raise NotImplementedError

    def open_training(
        self, synthesis: Synthesis, seed: int, batch_size: int, held_out: Sequence[str]
    ) -> TrainBursts:
        raise NotImplementedError


class ValBurstsConfig(BurstKind):
    hr: Location | None = None
    """A folder of photographs to synthesise bursts from, or a `builtin:` set. Give this or `bursts`.
    For training, also a folder of shards."""
    bursts: Location | None = None
    """A folder of recorded bursts, in SyntheticBurst's or BurstSR's layout."""
    patch: Count | None = None
    """Score only a central square of this many HR pixels a side, a multiple of twice the scale."""
    extensions: Extensions | None = None
    """Of `hr`, read only the files of these formats, such as `[png, jpg]`. Default: every image."""
    find_lr: bool = True
    """Refuse LR images that lie under `hr`. `false` takes every image there as HR."""
    skip_bad: bool = False
    """Leave out unreadable photographs and incomplete bursts with a warning, instead of refusing to start."""

    @model_validator(mode="after")
    def _check_one_folder(self) -> Self:
        if self.hr is None and self.bursts is None:
            raise InputError(
                "needs `hr` (photographs), `bursts` (recorded ones) or `type` (your own dataset)"
            )
        if self.hr is not None and self.bursts is not None:
            raise InputError("give `hr` or `bursts`, not both. Set the other to null.", key="bursts")
        if self.hr is None and self.extensions is not None:
            raise InputError("is for the photographs of `hr`. Leave it out.", key="extensions")
        return self

    @property
    def folders(self) -> tuple[str, ...]:
        return (str(self.hr or self.bursts),)

    @property
    def hr_patch(self) -> int | None:
        return self.patch

    @property
    def is_synthesised(self) -> bool:
        return self.hr is not None

    def open(self, synthesis: Synthesis, min_size: int) -> ValBursts:
        """Without a `patch`, a photograph must leave `min_size` pixels a side of ground truth."""
        if self.hr is None:
            return self._recorded(synthesis, seed=0)
        margin = 2 * synthesis.border
        needed = 1 if self.patch else margin + min_size + -min_size % (2 * synthesis.scale)
        why = f"That is {margin} pixels for `max_shift`, and the rest to score inside `boundary_ignore`."
        return ValPhotos(self._photographs(needed, why), synthesis, patch=self.patch)

    @under_key("hr")
    def _photographs(self, min_size: int = 1, advice: str = "", held_out: Sequence[str] = ()) -> ImageSet:
        refuse_shards(folder := str(self.hr))
        if find_layout(folder) is not None:
            raise InputError(
                f"{folder} holds recorded bursts, not photographs. Write `bursts:` in place of `hr:`."
            )
        listing = ImageFolder(folder, extensions=self.extensions, held_out=held_out).listing
        photos = ImageSet([listing]).checked(min_size, advice, skip_bad=self.skip_bad)
        if self.find_lr:
            refuse_lr_images(photos)
        return photos

    def _recorded(self, synthesis: Synthesis, seed: int) -> RecordedBursts:
        folder, frames, scale = str(self.bursts), synthesis.frames, synthesis.scale
        with under_key("bursts"):
            if not Path(folder).is_dir():
                raise InputError(f"{folder} is not a folder on this machine. Check the path.")
            if (layout := find_layout(folder)) is None:
                raise InputError(
                    f"{folder} has neither bursts/*/im_raw_00.png (SyntheticBurst) nor */samsung_00 "
                    "(BurstSR). For photographs, write `hr:` in place of `bursts:`."
                )
            return RecordedBursts(
                layout, frames=frames, scale=scale, patch=self.patch, skip_bad=self.skip_bad, seed=seed
            )


class TrainBurstsConfig(ValBurstsConfig):
    patch: Count = 256
    """The side of a training crop in HR pixels, a multiple of twice the scale."""

    def open_training(
        self, synthesis: Synthesis, seed: int, batch_size: int, held_out: Sequence[str]
    ) -> TrainBursts:
        """Only photographs need `held_out`. A layout of recorded bursts never reaches into another."""
        if self.hr is None:
            return self._recorded(synthesis, seed)
        if not holds_shards(self.hr):
            return TrainPhotos(self._photographs(held_out=held_out), synthesis, patch=self.patch, seed=seed)
        refuse_folder_keys(extensions=self.extensions)
        with under_key("hr"):
            photos = ShardedImages([self.hr], batch_size=batch_size, patch=self.patch)
        return TrainPhotos(photos, synthesis, patch=self.patch, seed=seed)


class BurstDatasetConfig(BurstKind, Part):
    """A map-style dataset of your own. Items have a packed `burst` `[N, 4, h, w]` and a linear CHW `hr`."""

    model_config = Part.model_config
    catalog: ClassVar[Catalog] = Catalog("dataset", {})

    aligned: bool = True
    """`false` if `hr` differs from frame 0 in place or colour: outputs are then matched to it first."""

    def open(self, synthesis: Synthesis, min_size: int) -> ValBursts:
        return OwnBursts(self, synthesis, aligned=self.aligned)

    def open_training(
        self, synthesis: Synthesis, seed: int, batch_size: int, held_out: Sequence[str]
    ) -> TrainBursts:
        bursts = OwnBursts(self, synthesis, aligned=self.aligned, seed=seed)
        bursts.batch(range(1))  # so that a wrong shape is blamed on this section
        return bursts


TRAIN_KINDS = Kinds[BurstKind]({"type": BurstDatasetConfig}, default=TrainBurstsConfig)
VAL_KINDS = Kinds[BurstKind]({"type": BurstDatasetConfig}, default=ValBurstsConfig)
