"""A user's own dataset as a batch source."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import IterableDataset

from raysr.data.images.codec import BadImageError, pil_pixels
from raysr.data.levels import WHITE, holds_levels
from raysr.data.source import Batch, sample_seed, shuffled_indices
from raysr.errors import InputError

_CPU = torch.device("cpu")


class DatasetSource:
    """A `BatchSource` over a map-style dataset whose items are dicts of tensors, arrays, images or numbers.

    The global generators of torch, NumPy and `random` are seeded for each item, so augmentation that draws
    from them resumes exactly. A generator that the dataset keeps for itself is not seeded.
    """

    def __init__(self, dataset: Any, seed: int, channels: int | None = None) -> None:
        """PIL images are given `channels`, if that is set."""
        self._name = type(dataset).__name__
        indexable = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
        if isinstance(dataset, IterableDataset) or not indexable:
            raise InputError(f"{self._name} must be a map-style dataset, with __len__ and __getitem__.")
        self._count = len(dataset)
        if not self._count:
            raise InputError(f"{self._name} is empty: its length is 0. Check its arguments.")
        self._dataset = dataset
        self._seed = seed
        self._channels = channels

    def __len__(self) -> int:
        return self._count

    def batch(self, positions: Sequence[int]) -> Batch:
        indices = shuffled_indices(self._seed, positions, self._count).tolist()
        items = []
        with random_state_restored():
            for position, index in zip(positions, indices, strict=True):
                seed_global_generators(self._seed, position)
                items.append(item_tensors(self._dataset[index], f"{self._name}[{index}]", self._channels))
        expected = _describe(items[0])
        for index, item in zip(indices, items, strict=True):
            if _describe(item) != expected:
                raise InputError(
                    f"{self._name}[{indices[0]}] has {expected}, but {self._name}[{index}] has "
                    f"{_describe(item)}. Items must have the same keys, types and shapes to form a batch."
                )
        return {key: torch.stack([item[key] for item in items]) for key in items[0]}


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


def seed_global_generators(seed: int, position: int, device: torch.device = _CPU) -> None:
    # All three are Mersenne Twisters: one seed would give them related numbers.
    torch.default_generator.manual_seed(sample_seed(seed, position, "torch"))
    np.random.seed(divmod(sample_seed(seed, position, "numpy"), 2**32))
    random.seed(sample_seed(seed, position, "random"))
    if device.type == "cuda":
        torch.cuda.manual_seed(sample_seed(seed, position, "cuda"))


@contextmanager
def random_state_restored(device: torch.device = _CPU) -> Iterator[None]:
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else [], device_type="cuda"):
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
