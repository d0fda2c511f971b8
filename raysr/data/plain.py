"""Any map-style dataset as a style's training data. Its batches have the form of its items."""

from collections.abc import Mapping
from typing import Any

from torch.utils._pytree import KeyPath, MappingKey, TreeSpec, keystr, tree_flatten_with_path, tree_unflatten

from raysr.data.custom import DatasetSource
from raysr.data.levels import IMAGE_KEYS
from raysr.data.source import Batch, BatchSource
from raysr.data.stream import BatchStream


class PlainSource(DatasetSource):
    """A `DatasetSource` whose items can also be single tensors, or nested tuples, lists and dicts."""

    def __init__(self, dataset: Any, seed: int) -> None:
        super().__init__(dataset, seed)
        self.dataset = dataset
        self._first = dataset[0]
        self._dataset = _Flattened(dataset)

    def as_item(self, batch: Batch) -> Any:
        """A place that holds no number, such as a path, becomes None."""
        places, form = _flatten(self._first)
        return tree_unflatten([batch.get(place) for place in places], form)


class _Flattened:
    """Gives each item as one mapping from its places."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __getitem__(self, index: int) -> dict[str, Any]:
        return _flatten(self._dataset[index])[0]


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


class _PlainStream(BatchStream):
    _source: PlainSource

    def __next__(self) -> list[Any]:
        return [self._source.as_item(batch) for batch in super().__next__()]


def as_source(data: Any, seed: int) -> BatchSource:
    """A batch source as it is, and anything else as a dataset. Some datasets have a `batch` too."""
    is_source = hasattr(data, "batch") and not hasattr(data, "__getitem__")
    return data if is_source else PlainSource(data, seed)


def as_given(source: BatchSource) -> Any:
    """What `as_source` was given."""
    return source.dataset if isinstance(source, PlainSource) else source


def open_stream(source: BatchSource, **options: Any) -> BatchStream:
    return (_PlainStream if isinstance(source, PlainSource) else BatchStream)(source, **options)
