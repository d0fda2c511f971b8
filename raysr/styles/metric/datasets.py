"""Labelled images in the trunk's format, from files or from a user's dataset."""

import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from raysr.data.classes import LabelledImages
from raysr.data.custom import DatasetSource, item_tensors
from raysr.data.images.codec import to_float, to_levels
from raysr.data.imageset import ImageSet
from raysr.data.levels import as_float
from raysr.data.seeding import CPU, seeded
from raysr.data.sets import fingerprint
from raysr.data.source import Batch, shuffled_indices, uniform_draws
from raysr.errors import InputError
from raysr.styles.metric.balanced import BalancedOrder, ClassShare, Order
from raysr.styles.metric.views import (
    DRAWS_PER_VIEW,
    Augmentation,
    InputFormat,
    flip_and_warp,
    middle_view,
    random_crop,
)

_OVERSHOOT = 0.5  # resampling can leave [0, 1] a little; normalised or 8-bit values leave it far
_CLASSES_TRIED = 256


class ClassSet(ABC):
    """Images with a class each, as a validation needs them."""

    labels: np.ndarray
    """Indices into `class_names`. No class is empty."""
    class_names: list[str]
    names: list[str]
    digests: list[str]
    """Of each image's pixels, where they are known."""
    by_digest: Mapping[str, str] = {}
    """The same with each image's path, as `refuse_overlap` takes a set."""
    named_digests: Sequence[tuple[str, str]] = ()
    """The same with each image's name and class, which tell a continued run what has changed."""
    fingerprint: str
    queries: Tensor | None = None
    """The indices of the images that search. Default: all."""
    gallery: Tensor | None = None
    """The indices of the images that can be found. Default: all."""

    @property
    def class_sizes(self) -> np.ndarray:
        return np.bincount(self.labels)

    @abstractmethod
    def plain(self, indices: Sequence[int]) -> Tensor:
        """NCHW, uint8 or floats in [0, 1]. The same at every call."""


class SourceSet(ClassSet):
    """The images of one location or dataset, which can also be trained on."""

    extras: Mapping[str, np.ndarray] = {}
    """Further values of each image, as far as they are known without reading it."""
    advice: str
    """For a set that turns out to have one class."""

    def __len__(self) -> int:
        return len(self.labels)

    def draw(self, seed: int, samples: np.ndarray, order: Order | None) -> np.ndarray:
        """The image of each sample, in this order or else shuffled."""
        return shuffled_indices(seed, samples, len(self)) if order is None else order.indices(samples)

    def labels_of(self, indices: np.ndarray) -> np.ndarray:
        return self.labels[indices]

    def names_of(self, indices: np.ndarray) -> list[str]:
        return [self.names[index] for index in indices.tolist()]

    def for_own_order(self) -> "SourceSet":
        """The same images, for `draw` with an `order`. They may be numbered otherwise."""
        return self

    def balanced_order(self, *, per_class: int, batch_size: int, share: ClassShare, seed: int) -> Order:
        return BalancedOrder(self.labels, per_class=per_class, batch_size=batch_size, share=share, seed=seed)

    @abstractmethod
    def origins(self) -> list[Hashable]:
        """What tells that an image of another set is the very same one."""

    @abstractmethod
    def augmented(
        self, indices: Sequence[int], positions: np.ndarray, seed: int, view: str
    ) -> tuple[Tensor, Batch]:
        """Images as `plain` gives them, and their extra keys.

        Each depends only on its index, position, the seed and `view`.
        """


def as_batch(images: Sequence[np.ndarray]) -> Tensor:
    """HWC arrays of one size as an NCHW tensor."""
    return torch.from_numpy(np.stack([image.transpose(2, 0, 1) for image in images])).contiguous()


def on_device(images: Tensor, device: torch.device, out: Tensor | None = None) -> Tensor:
    """As floats in [0, 1]. Levels are converted there, since they are a quarter of the bytes to move."""
    images = images.to(device)
    if images.is_floating_point():
        return images
    floats = images.float() if out is None else out.resize_(images.shape).copy_(images)
    # By a tensor, since CUDA turns division by a plain number into an inexact multiplication.
    return floats.div_(torch.tensor(255.0, device=device))


class FileSet(SourceSet):
    def __init__(
        self, found: LabelledImages, shape: InputFormat, augmentation: Augmentation, advice: str
    ) -> None:
        self.labels, self.class_names, self.names = found.labels, found.class_names, found.names
        self.digests, self.extras = found.digests, found.extras
        self.by_digest, self.named_digests = found.by_digest, found.named_digests
        self.fingerprint = fingerprint(repr((self.digests, self.labels.tolist())))
        self.advice, self._originals, self._shape, self._augmentation = advice, found, shape, augmentation
        if self._augmentation.crop is None:  # made now, so that background loaders do not each make them
            _ = self._middles

    @functools.cached_property
    def _middles(self) -> ImageSet | np.ndarray:
        view = functools.partial(middle_view, size=self._shape.sides, resize=self._shape.resized)
        if isinstance(images := self._originals.images, ImageSet):
            return images.derive("middle {size} of {resize}".format(**self._shape.as_values()), view)
        return np.stack([view(pixels) for pixels in images])

    def origins(self) -> list[Hashable]:
        return [os.path.realpath(path) for path in self._originals.paths]

    def plain(self, indices: Sequence[int]) -> Tensor:
        return as_batch([self._middles[index] for index in indices])

    def augmented(
        self, indices: Sequence[int], positions: np.ndarray, seed: int, view: str
    ) -> tuple[Tensor, Batch]:
        draws, crop = uniform_draws(seed, positions, view, DRAWS_PER_VIEW), self._augmentation.crop
        images = [
            self._middles[index]
            if crop is None
            else random_crop(self._originals[index], self._shape.sides, crop, row)
            for index, row in zip(indices, draws, strict=True)
        ]
        extras = {key: torch.from_numpy(values[indices]) for key, values in self.extras.items()}
        return flip_and_warp(as_batch(images), self._augmentation, draws), extras


class DatasetSet(SourceSet):
    """The global generators are seeded for each item, so the dataset's own augmentation resumes exactly."""

    advice = "Check the dataset's labels."

    def __init__(
        self,
        dataset: Any,
        shape: InputFormat,
        augmentation: Augmentation,
        *,
        identity: str,
        raw_targets: bool,
    ) -> None:
        self._source = DatasetSource(dataset, read=self._read)
        self._dataset, self._name, self._shape = dataset, self._source.name, shape
        self._augmentation = augmentation
        listed = getattr(dataset, "labels", getattr(dataset, "targets", None))
        given = self._checked(listed if raw_targets and listed is not None else self._labels(listed))
        classes, self.labels = np.unique(given, return_inverse=True)
        # Its `classes` name the labels that it lists, and not what its items make of them.
        named = listed is None or np.array_equal(listed, given)
        self.class_names = _class_names(
            getattr(dataset, "classes", None) if named else None, classes.tolist()
        )
        self.names = [f"{label}/{index}" for index, label in enumerate(given)]
        self.digests = []
        self.fingerprint = fingerprint(repr((identity, given.tolist())))
        first = self.plain([0])
        if first.min() < -_OVERSHOOT or first.max() > 1 + _OVERSHOOT:
            raise InputError(
                f"{self._name}[0] has values from {first.min():.3g} to {first.max():.3g}. Return images in "
                "[0, 1]. They are normalised afterwards for a timm trunk; any other gets them as they are."
            )

    def _labels(self, listed: Any) -> Any:
        """Those of the items. Reading every image is slow, so `listed` serves wherever it can."""
        if listed is not None:
            labels = np.asarray(listed)
            if (transform := getattr(self._dataset, "target_transform", None)) is not None:
                with seeded(CPU, "labels"):
                    labels = np.asarray([transform(label) for label in labels.tolist()])
            if self._agrees_with_items(labels):
                return labels
        return [self._label(index) for index in range(len(self._dataset))]

    def _agrees_with_items(self, labels: np.ndarray) -> bool:
        """Judged by one item of each class, or of classes spread over them all."""
        if labels.shape != (len(self._dataset),) or labels.dtype.kind not in "iu":
            return False
        firsts = np.unique(labels, return_index=True)[1]
        tried = firsts[:: -(-len(firsts) // _CLASSES_TRIED)].tolist()
        return all(self._label(index) == labels[index] for index in tried)

    def _label(self, index: int) -> Any:
        return self._item(index, "plain", index)["label"].tolist()

    def _checked(self, given: Any) -> np.ndarray:
        labels, count = np.asarray(given), len(self._dataset)
        if labels.shape != (count,) or labels.dtype.kind not in "iu":
            raise InputError(
                f"{self._name} needs one integer label for each of its {count:,} items, "
                f"but has {labels.dtype} labels of shape {list(labels.shape)}."
            )
        return labels

    def _item(self, index: int, *seed: object) -> Batch:
        with seeded(CPU, *seed):
            return self._source.item(index)

    def _read(self, item: Any, origin: str) -> Batch:
        """The `image` is the levels of a PIL image, of any size, or else floats that are ready."""
        if isinstance(item, tuple | list) and len(item) == 2:
            item = {"image": item[0], "label": item[1]}
        picture = item.get("image") if isinstance(item, Mapping) else None
        if isinstance(picture, Image.Image):  # only this one gets `data.channels`
            item = {**item, **item_tensors({"image": picture}, origin, self._shape.channels)}
        tensors = item_tensors(item, origin) if not isinstance(item, Tensor | tuple | list) else {}
        if not {"image", "label"} <= tensors.keys():
            raise InputError(f"{origin} must be (image, integer label), or a dict with `image` and `label`.")
        if isinstance(picture, Image.Image):
            return tensors
        image, wanted = tensors["image"], [self._shape.channels, *self._shape.sides]
        if list(image.shape) != wanted:
            raise InputError(
                f"{origin} has shape {list(image.shape)}, but `data.channels` and `data.size` ask for "
                f"{wanted}. A PIL image can have any size."
            )
        return tensors | {"image": as_float(image)}

    def _middle(self, image: Tensor) -> Tensor:
        if image.is_floating_point():
            return image
        return to_float(middle_view(image.permute(1, 2, 0).numpy(), self._shape.sides, self._shape.resized))

    def origins(self) -> list[Hashable]:
        return [(self.fingerprint, index) for index in range(len(self.labels))]

    def plain(self, indices: Sequence[int]) -> Tensor:
        return torch.stack([self._middle(self._item(index, "plain", index)["image"]) for index in indices])

    def augmented(
        self, indices: Sequence[int], positions: np.ndarray, seed: int, view: str
    ) -> tuple[Tensor, Batch]:
        pairs = zip(indices, positions.tolist(), strict=True)
        others = [self._item(index, seed, view, at) for index, at in pairs]
        images = [each.pop("image") for each in others]
        extras = {
            key: torch.stack([each[key] for each in others])
            for key, first in others[0].items()
            if key != "label" and all(key in each and each[key].shape == first.shape for each in others)
        }
        if not self._augmentation.is_random:
            return torch.stack([self._middle(image) for image in images]), extras
        draws = uniform_draws(seed, positions, view, DRAWS_PER_VIEW)
        views = [self._cropped(image, row) for image, row in zip(images, draws, strict=True)]
        return flip_and_warp(as_batch(views), self._augmentation, draws), extras

    def _cropped(self, image: Tensor, draws: np.ndarray) -> np.ndarray:
        sides = self._shape.sides
        if image.is_floating_point():  # it has the trunk's size already
            pixels, resized = to_levels(image, np.uint8), sides
        else:
            pixels, resized = image.permute(1, 2, 0).numpy(), self._shape.resized
        crop = self._augmentation.crop
        return (
            middle_view(pixels, sides, resized) if crop is None else random_crop(pixels, sides, crop, draws)
        )


def _class_names(listed: Any, labels: list[int]) -> list[str]:
    """From a dataset's `classes`, as torchvision's have them, or else the labels' digits."""
    if isinstance(listed, list | tuple) and 0 <= labels[0] <= labels[-1] < len(listed):
        names = [listed[label] for label in labels]
        if all(isinstance(name, str) for name in names) and len(set(names)) == len(names):
            return names
    return [str(label) for label in labels]
