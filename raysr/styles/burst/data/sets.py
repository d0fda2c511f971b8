"""Opening the sets that a file names: photographs, recorded bursts, or a user's dataset."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from raysr.data.custom import DatasetSource, item_tensors
from raysr.data.images.listing import ImageFolder
from raysr.data.pairs.lr_under_hr import refuse_lr_images
from raysr.data.source import Batch
from raysr.errors import InputError, under_key
from raysr.styles.burst.config import BurstDatasetConfig, TrainBurstsConfig, ValBurstsConfig
from raysr.styles.burst.data.camera import Camera, auto_exposure
from raysr.styles.burst.data.layouts import Layout, find_layout
from raysr.styles.burst.data.photos import BurstPair, TrainPhotos, ValPhotos
from raysr.styles.burst.data.recorded import RecordedBursts
from raysr.styles.burst.data.synthesis import Synthesis
from raysr.styles.common import as_float
from raysr.training.device.randomness import seeded


class OwnBursts:
    """A user's dataset, cut down to the first `frames` of each burst."""

    def __init__(self, config: BurstDatasetConfig, *, frames: int, scale: int, seed: int = 0) -> None:
        self.aligned = config.aligned
        self.digests = [config.model_dump_json()]
        self.by_digest: dict[str, str] = {}
        """Empty, since it would have to be read in full."""
        self._dataset = config.build()
        self._source = DatasetSource(self._dataset, seed)
        self._frames = frames
        self._scale = scale

    def __len__(self) -> int:
        return len(self._source)

    def batch(self, positions: range) -> Batch:
        return self._checked(self._source.batch(positions))

    def load(self, index: int, device: torch.device) -> BurstPair:
        with seeded(torch.device("cpu"), "validation burst", index):
            item = item_tensors(self._dataset[index], f"{type(self._dataset).__name__}[{index}]")
        batch = self._checked({key: tensor[None] for key, tensor in item.items()})
        burst, hr = (as_float(batch[key][0]) for key in ("burst", "hr"))
        camera = auto_exposure(hr, torch.ones(3))
        if item.keys() & set(Camera._fields):
            shapes = [list(item[key].shape) if key in item else None for key in Camera._fields]
            if shapes != [[3, 3], [3]]:
                raise InputError("for pictures, give both a 3x3 `rgb2cam` and three `gains`, or neither")
            camera = Camera(item["rgb2cam"].float(), item["gains"].float())
        return BurstPair(f"{index:05d}", burst.to(device), hr.to(device), camera)

    def _checked(self, batch: Mapping[str, Tensor]) -> Batch:
        if not {"burst", "hr"} <= batch.keys():
            raise InputError(f"each item needs tensors `burst` and `hr`, but has {', '.join(batch)}")
        burst, hr = list(batch["burst"].shape[1:]), list(batch["hr"].shape[1:])
        if len(burst) != 4 or burst[1] != 4:
            raise InputError(f"`burst` is {burst}, but must be [frames, 4, height, width]: planes R, G, G, B")
        expected = [3, *(side * 2 * self._scale for side in burst[2:])]
        if hr != expected:
            raise InputError(
                f"`hr` is {hr}, but a `burst` of {burst} at scale {self._scale} needs {expected}"
            )
        if burst[0] < self._frames:
            raise InputError(f"`burst` has {burst[0]} frames, not {self._frames}. Lower `data.frames`.")
        kept = {"burst": batch["burst"][:, : self._frames], "hr": batch["hr"]}
        return {key: t if t.dtype in (torch.uint8, torch.uint16) else t.float() for key, t in kept.items()}


TrainBursts = TrainPhotos | RecordedBursts | OwnBursts
ValBursts = ValPhotos | RecordedBursts | OwnBursts


def open_training_set(
    section: TrainBurstsConfig | BurstDatasetConfig, synthesis: Synthesis, seed: int, held_out: Sequence[str]
) -> TrainBursts:
    """Only photographs need `held_out`. A layout of recorded bursts never reaches into another inside it."""
    if isinstance(section, TrainBurstsConfig) and section.hr is not None:
        with under_key("hr"):
            _refuse_recorded(section.hr)
            folder = ImageFolder(section.hr, extensions=section.extensions, held_out=held_out)
            photos = TrainPhotos(folder, synthesis, patch=section.patch, skip_bad=section.skip_bad, seed=seed)
            _check_for_lr(section, photos)
        return photos
    bursts = _open_recorded_or_own(section, synthesis, seed)
    bursts.batch(range(1))  # so that a wrong shape is blamed on this section
    return bursts


def open_validation_set(
    section: ValBurstsConfig | BurstDatasetConfig, synthesis: Synthesis, min_size: int
) -> ValBursts:
    if isinstance(section, ValBurstsConfig) and section.hr is not None:
        with under_key("hr"):
            _refuse_recorded(section.hr)
            folder = ImageFolder(section.hr, extensions=section.extensions)
            photos = ValPhotos(
                folder, synthesis, patch=section.patch, skip_bad=section.skip_bad, min_size=min_size
            )
            _check_for_lr(section, photos)
        return photos
    return _open_recorded_or_own(section, synthesis, seed=0)


def _check_for_lr(section: ValBurstsConfig, photos: TrainPhotos | ValPhotos) -> None:
    for images in photos.file_sets if section.find_lr else ():
        refuse_lr_images(images)


def _open_recorded_or_own(
    section: ValBurstsConfig | BurstDatasetConfig, synthesis: Synthesis, seed: int
) -> RecordedBursts | OwnBursts:
    frames, scale = synthesis.frames, synthesis.scale
    if isinstance(section, BurstDatasetConfig):
        return OwnBursts(section, frames=frames, scale=scale, seed=seed)
    with under_key("bursts"):
        layout = _require_layout(str(section.bursts))
        return RecordedBursts(
            layout, frames=frames, scale=scale, patch=section.patch, skip_bad=section.skip_bad, seed=seed
        )


def _refuse_recorded(folder: str) -> None:
    if find_layout(folder) is not None:
        raise InputError(
            f"{folder} holds recorded bursts, not photographs. Write `bursts:` in place of `hr:`."
        )


def _require_layout(folder: str) -> Layout:
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder on this machine. Check the path.")
    layout = find_layout(folder)
    if layout is None:
        raise InputError(
            f"{folder} has neither bursts/*/im_raw_00.png (SyntheticBurst) nor */samsung_00 (BurstSR). "
            "For photographs, write `hr:` in place of `bursts:`."
        )
    return layout
