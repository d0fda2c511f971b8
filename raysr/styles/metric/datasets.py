"""Labelled images in the trunk's format, from folders or from a user's dataset."""

import functools
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from raysr.data.classes import open_classes
from raysr.data.custom import DatasetSource, item_tensors
from raysr.data.imageset import ImageSet
from raysr.data.source import uniform_draws
from raysr.errors import InputError
from raysr.process.heartbeat import beat
from raysr.styles.common import as_float, fingerprint
from raysr.styles.metric.data_config import ClassDataset, ClassFolders, InputFormat
from raysr.styles.metric.views import DRAWS_PER_VIEW, Augmentation, flip_and_warp, middle_view, random_crop
from raysr.training.randomness import seeded

_OVERSHOOT = 0.5  # resampling can leave [0, 1] a little; normalised or 8-bit values leave it far


class ClassSet(Protocol):
    labels: np.ndarray
    """Indices into `class_names`. No class is empty."""
    class_names: list[str]
    names: list[str]
    digests: list[str]
    """Of each image's pixels, where they are known."""
    fingerprint: str

    def plain(self, indices: Sequence[int]) -> Tensor:
        """NCHW floats in [0, 1], the same at every call."""

    def augmented(self, indices: Sequence[int], positions: np.ndarray, seed: int, view: str) -> Tensor:
        """NCHW, uint8 or floats in [0, 1]. Each depends only on its index, position, the seed and `view`."""


def open_set(
    section: ClassFolders | ClassDataset, shape: InputFormat, labels_matter: bool = True
) -> ClassSet:
    if isinstance(section, ClassFolders):
        return _Folders(section, shape, labels_matter)
    return _OwnDataset(section, shape)


def as_batch(images: Sequence[np.ndarray]) -> Tensor:
    """HWC arrays of one size as an NCHW tensor."""
    return torch.from_numpy(np.stack([image.transpose(2, 0, 1) for image in images])).contiguous()


class _Folders:
    def __init__(self, section: ClassFolders, shape: InputFormat, labels_matter: bool) -> None:
        found = open_classes(
            section.images, channels=shape.channels, skip_bad=section.skip_bad, labels_matter=labels_matter
        )
        self.labels, self.class_names, self.names = found.labels, found.class_names, found.names
        self.digests = found.digests
        self.fingerprint = fingerprint(repr((self.digests, self.labels.tolist())))
        self._originals = found.images
        self._size, self._resize = shape.size, shape.resize or shape.size
        self._augmentation = section if isinstance(section, Augmentation) else Augmentation()
        if self._augmentation.crop is None:  # made now, so that background loaders do not each make them
            _ = self._middles

    @functools.cached_property
    def _middles(self) -> ImageSet | np.ndarray:
        view = functools.partial(middle_view, size=self._size, resize=self._resize)
        if isinstance(self._originals, ImageSet):
            return self._originals.derive(f"middle {self._size} of {self._resize}", view)
        return np.stack([view(pixels) for pixels in self._originals])

    def plain(self, indices: Sequence[int]) -> Tensor:
        return as_batch([self._middles[index] for index in indices]) / 255

    def augmented(self, indices: Sequence[int], positions: np.ndarray, seed: int, view: str) -> Tensor:
        draws, crop = uniform_draws(seed, positions, view, DRAWS_PER_VIEW), self._augmentation.crop
        images = [
            self._middles[index]
            if crop is None
            else random_crop(self._originals[index], self._size, crop, row)
            for index, row in zip(indices, draws, strict=True)
        ]
        return flip_and_warp(as_batch(images), self._augmentation, draws)


class _OwnDataset:
    """The global generators are seeded for each item, so the dataset's own augmentation resumes exactly."""

    def __init__(self, section: ClassDataset, shape: InputFormat) -> None:
        self._dataset = dataset = section.build()
        self._name = type(dataset).__name__
        self._shape = [shape.channels, shape.size, shape.size]
        DatasetSource(dataset, 0)  # refuses one that is empty or not map-style
        given = self._read_labels()
        classes, self.labels = np.unique(given, return_inverse=True)
        self.class_names = [str(label) for label in classes]
        self.names = [f"{label}/{index}" for index, label in enumerate(given)]
        self.digests: list[str] = []
        self.fingerprint = fingerprint(repr((section.model_dump_json(), given.tolist())))
        first = self.plain([0])
        if first.min() < -_OVERSHOOT or first.max() > 1 + _OVERSHOOT:
            raise InputError(
                f"{self._name}[0] has values from {first.min():.3g} to {first.max():.3g}. "
                "Return images in [0, 1]: they are normalised for the trunk afterwards."
            )

    def _read_labels(self) -> np.ndarray:
        count = len(self._dataset)
        listed = getattr(self._dataset, "labels", getattr(self._dataset, "targets", None))
        if listed is None:
            listed = [self._item(index, "plain", index)["label"].tolist() for index in range(count)]
        labels = np.asarray(listed)
        if labels.shape != (count,) or labels.dtype.kind not in "iu":
            raise InputError(
                f"{self._name} needs one integer label for each of its {count:,} items, "
                f"but has {labels.dtype} labels of shape {list(labels.shape)}."
            )
        return labels

    def _item(self, index: int, *seed: object) -> dict[str, Tensor]:
        beat()
        with seeded(torch.device("cpu"), *seed):
            item: Any = self._dataset[index]
        if isinstance(item, tuple | list) and len(item) == 2:
            item = {"image": item[0], "label": item[1]}
        origin = f"{self._name}[{index}]"
        tensors = item_tensors(item, origin) if not isinstance(item, Tensor | tuple | list) else {}
        if not {"image", "label"} <= tensors.keys():
            raise InputError(f"{origin} must be (image, integer label), or a dict with `image` and `label`.")
        image = tensors["image"]
        if list(image.shape) != self._shape:
            raise InputError(
                f"{origin} has shape {list(image.shape)}, but `data.channels` and `data.size` ask for "
                f"{self._shape}."
            )
        return {"image": as_float(image), "label": tensors["label"]}

    def plain(self, indices: Sequence[int]) -> Tensor:
        return torch.stack([self._item(index, "plain", index)["image"] for index in indices])

    def augmented(self, indices: Sequence[int], positions: np.ndarray, seed: int, view: str) -> Tensor:
        pairs = zip(indices, positions.tolist(), strict=True)
        return torch.stack([self._item(index, seed, view, position)["image"] for index, position in pairs])
