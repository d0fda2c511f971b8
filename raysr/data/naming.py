"""Which file a training sample comes from."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class NamingSource(Protocol):
    """Training data that is made from files."""

    def sample_names(self, positions: Sequence[int]) -> list[str]:
        """The file of each position."""


def files_of(data: object, batch: Any) -> list[str]:
    """A name for each sample of a batch, or none if the data has no files."""
    return data.sample_names(batch["position"].tolist()) if isinstance(data, NamingSource) else []
