"""The adapter through which every style reads a user's own map-style dataset."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils._pytree import KeyPath, MappingKey, TreeSpec, keystr, tree_flatten_with_path, tree_unflatten
from torch.utils.data import IterableDataset

from raysr.data.images.codec import BadImageError, pil_pixels
from raysr.data.levels import IMAGE_KEYS, WHITE, holds_levels
from raysr.data.seeding import CPU, random_state_restored, seed_each
from raysr.data.sets import TrainingSet
from raysr.data.source import Batch, BatchSource, shuffled_indices
from raysr.errors import InputError
from raysr.system.heartbeat import beat


class DatasetSource(TrainingSet):
    """A map-style dataset's items as named tensors, one by one or in batches.

    The global generators of torch, NumPy and `random` are seeded for each item of a batch, so augmentation
    that draws from them resumes exactly. A generator that the dataset keeps for itself is not seeded.
    """

    def __init__(
        self,
        dataset: Any,
        seed: int = 0,
        channels: int | None = None,
        *,
        read: Callable[[Any, str], Batch] | None = None,
    ) -> None:
        """`read` takes an item and its name for errors. By default it is `item_tensors`, with `channels`."""
        self.name = type(dataset).__name__
        indexable = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
        if isinstance(dataset, IterableDataset) or not indexable:
            raise InputError(f"{self.name} must be a map-style dataset, with __len__ and __getitem__.")
        self._count = len(dataset)
        if not self._count:
            raise InputError(f"{self.name} is empty: its length is 0. Check its arguments.")
        self.dataset = dataset
        self._seed = seed
        self._read = read or partial(item_tensors, channels=channels)

    def __len__(self) -> int:
        return self._count

    def item(self, index: int) -> Batch:
        """Under the global generators as the caller has seeded them."""
        beat()
        return self._read(self.dataset[index], f"{self.name}[{index}]")

    def batch(self, positions: Sequence[int]) -> Batch:
        indices = shuffled_indices(self._seed, positions, self._count).tolist()
        items = []
        with random_state_restored():
            for position, index in zip(positions, indices, strict=True):
                seed_each(CPU, self._seed, position)
                items.append(self.item(index))
        expected = _describe(items[0])
        for index, item in zip(indices, items, strict=True):
            if _describe(item) != expected:
                raise InputError(
                    f"{self.name}[{indices[0]}] has {expected}, but {self.name}[{index}] has "
                    f"{_describe(item)}. Items must have the same keys, types and shapes to form a batch."
                )
        return {key: torch.stack([item[key] for item in items]) for key in items[0]}


class NestedSource(DatasetSource):
    """For a user's style, whose items can also be single tensors, or nested tuples, lists and dicts."""

    def __init__(self, dataset: Any, seed: int) -> None:
        super().__init__(dataset, seed, read=_read_nested)
        self._first = dataset[0]

    def as_item(self, batch: Batch) -> Any:
        """The batch in the form of an item. A place that holds no number, such as a path, becomes None."""
        places, form = _flatten(self._first)
        return tree_unflatten([batch.get(place) for place in places], form)


def as_source(data: Any, seed: int) -> BatchSource:
    """A batch source as it is, and anything else as a dataset. Some datasets have a `batch` too."""
    is_source = hasattr(data, "batch") and not hasattr(data, "__getitem__")
    return data if is_source else NestedSource(data, seed)


def as_given(source: BatchSource) -> Any:
    """What `as_source` was given."""
    return source.dataset if isinstance(source, NestedSource) else source


def item_tensors(item: Any, origin: str, channels: int | None = None) -> dict[str, torch.Tensor]:
    """The numeric values of a dataset's item, and its PIL images as CHW. Paths and the like are left out."""
    if not isinstance(item, Mapping):
        raise InputError(
            f"{origin} is a {type(item).__name__}. Return a dict of tensors, such as {{'lr': lr, 'hr': hr}}."
        )
    tensors = {}
    for key, value in item.items():
        if _is_numeric(value):
            tensor = _to_tensor(value, f"{origin}['{key}']", channels)
            # In a batch, nothing would tell such an image from a mask.
            if _is_image(value) and tensor.dtype in WHITE and not holds_levels(str(key), tensor[None]):
                tensor = tensor.float() / WHITE[tensor.dtype]
            tensors[str(key)] = tensor
    if not tensors:
        raise InputError(f"{origin} holds no tensor, array or number. Its keys are {list(item)}.")
    return tensors


def _is_numeric(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufc"
    if isinstance(value, list | tuple):
        return bool(value) and all(map(_is_numeric, value))
    return isinstance(value, torch.Tensor | Image.Image | int | float)


def _is_image(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_image, value))
    if isinstance(value, torch.Tensor) and type(value) is not torch.Tensor:
        from torchvision import tv_tensors  # slow to import, and only a subclass can be one of these

        return isinstance(value, tv_tensors.Image)
    return isinstance(value, Image.Image)


def _to_tensor(value: Any, origin: str, channels: int | None) -> torch.Tensor:
    if isinstance(value, Image.Image):
        try:
            value = pil_pixels(value, channels).transpose(2, 0, 1)
        except BadImageError as error:
            raise InputError(f"{origin} {error.reason}") from None
    # Always a copy: a dataset may fill the same buffer for its next item.
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, np.ndarray | np.generic):
        return torch.from_numpy(np.array(value, dtype=value.dtype.newbyteorder("="), order="C"))
    if isinstance(value, list | tuple):
        parts = [_to_tensor(part, origin, channels) for part in value]
        if len({part.shape for part in parts}) > 1:
            raise InputError(f"{origin} is a list of differing shapes. Give each its own key.")
        return torch.stack(parts)
    return torch.tensor(value)


def _describe(item: dict[str, torch.Tensor]) -> str:
    return ", ".join(
        f"{key}: {str(item[key].dtype).removeprefix('torch.')}{list(item[key].shape)}" for key in sorted(item)
    )


def _read_nested(item: Any, origin: str) -> Batch:
    return item_tensors(_flatten(item)[0], origin)


def _flatten(item: Any) -> tuple[dict[str, Any], TreeSpec]:
    """A list of numbers inside an item, such as of tokens, stays whole and becomes one tensor."""
    item = dict(item) if isinstance(item, Mapping) else item
    leaves, form = tree_flatten_with_path(item, lambda part: part is not item and _is_numbers(part))
    return {_place(path): leaf for path, leaf in leaves}, form


def _place(path: KeyPath) -> str:
    """A key of the item itself keeps its name, which can say that it is an image."""
    if len(path) == 1 and isinstance(path[0], MappingKey) and path[0].key in IMAGE_KEYS:
        return str(path[0].key)
    return keystr(path) or "item"


def _is_numbers(part: Any) -> bool:
    return all(map(_is_numbers, part)) if isinstance(part, list) else isinstance(part, int | float)
