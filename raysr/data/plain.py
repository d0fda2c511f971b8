"""Any map-style dataset as a style's training data. Its batches have the form of its items."""

from collections.abc import Mapping
from typing import Any

from raysr.data.custom import DatasetSource
from raysr.data.source import Batch, BatchSource
from raysr.data.stream import BatchStream


class PlainSource(DatasetSource):
    """A `DatasetSource` whose items can also be tuples, or single tensors."""

    def __init__(self, dataset: Any, seed: int) -> None:
        super().__init__(dataset, seed)
        self.dataset = dataset
        self._first = dataset[0]
        self._dataset = dataset if isinstance(self._first, Mapping) else _Numbered(dataset)

    def as_item(self, batch: Batch) -> Any:
        """A place that holds no number, such as a path, becomes None."""
        if isinstance(self._first, tuple | list):
            return tuple(batch.get(str(place)) for place in range(len(self._first)))
        return batch if isinstance(self._first, Mapping) else batch["0"]


class _Numbered:
    """Gives each item as a mapping from its places."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __getitem__(self, index: int) -> dict[int, Any]:
        item = self._dataset[index]
        return dict(enumerate(item if isinstance(item, tuple | list) else [item]))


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
