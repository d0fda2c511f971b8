"""What every kind of data has in common: a place in a catalog of kinds, and the digests of an opened set."""

import functools
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Generic, TypeVar, Union

from pydantic import BeforeValidator, SerializeAsAny, ValidationInfo

from raysr.config.fields import Section
from raysr.data.imageset import ImageSet
from raysr.data.shards.digests import merged
from raysr.data.shards.images import ShardedImages
from raysr.data.source import Batch

SectionT = TypeVar("SectionT", bound=Section)
_Sign = str | Callable[[dict[str, Any]], bool]

Images = ImageSet | ShardedImages
"""What a training set draws from. Shards come in here: both have the methods that training needs."""


class Kind(Section):
    """The base of a section that describes one set."""

    @property
    def folders(self) -> tuple[str, ...]:
        """Those that training leaves out, if this is a validation set."""
        return ()

    @property
    def hr_patch(self) -> int | None:
        """The side of a sample in HR pixels, if the file decides it."""
        return None


class Kinds(Generic[SectionT]):
    """The sections that can describe one set, each by the key that tells it from the others.

    A set is of the first kind whose key it has, or else of the kind `default`. Where no one key tells,
    a function of the set's values takes its place.
    """

    def __init__(self, by_key: Mapping[_Sign, type[SectionT]], default: type[SectionT]) -> None:
        self._by_key, self._default = dict(by_key), default

    def read(self, values: Any, info: ValidationInfo | None = None) -> SectionT:
        """Validates against one kind only, so that an error speaks of that kind alone."""
        kind = type(values) if isinstance(values, self.sections) else self._default
        if isinstance(values, dict):
            kind = next((each for key, each in self._by_key.items() if _has(values, key)), kind)
        return kind.model_validate(values, context=info.context if info else None)

    @property
    def sections(self) -> tuple[type[SectionT], ...]:
        """From the default to the most special, as the reference lists them."""
        return tuple(dict.fromkeys([self._default, *reversed(self._by_key.values())]))

    @property
    def annotation(self) -> Any:
        """The type of a field for such a set. The schema, the reference and the marks read it."""
        union: Any = Union[self.sections]  # noqa: UP007
        # pydantic passes `info`, and so the folder of relative paths, only to a required parameter.
        return Annotated[union, SerializeAsAny(), BeforeValidator(lambda value, info: self.read(value, info))]


def _has(values: dict[str, Any], sign: _Sign) -> bool:
    return values.get(sign) is not None if isinstance(sign, str) else sign(values)


class OpenedSet:
    """The base of a training or validation set. The digests of one that reads no image files are empty."""

    file_sets: Sequence[Images] = ()
    """The user's own files, without what is made from them. The ground truth comes first."""

    def __len__(self) -> int:
        return self.file_sets[0].epoch

    @property
    def digests(self) -> list[str]:
        """A hash of each sample's ground truth, or of each shard."""
        return self.file_sets[0].digests if self.file_sets else []

    @property
    def by_digest(self) -> Mapping[str, str]:
        """Each image's path by the hash of its pixels, as `refuse_overlap` takes a set."""
        return functools.reduce(merged, (images.by_digest for images in self.file_sets), {})

    @property
    def named_digests(self) -> list[tuple[str, str]]:
        """Each image's name and hash, which tell a continued run what has changed."""
        return [each for images in self.file_sets for each in images.named_digests]


class TrainingSet(OpenedSet, ABC):
    """An opened set that is a `BatchSource`."""

    origin: str | None = None
    """Of the LR images, where they are fixed: `given` or `bicubic`."""
    lacks_hr = ""
    """A clip that has a ground truth for only some of its frames. `hr` then holds only the middle one."""

    @abstractmethod
    def batch(self, positions: Sequence[int]) -> Batch: ...

    def sample_names(self, positions: Sequence[int]) -> list[str]:
        """The file of each sample. Empty for a set that reads no files."""
        return []


def fingerprint(content: str) -> str:
    return hashlib.sha256(content.encode()).hexdigest()[:16]


def versioned(digest: str, version: int) -> str:
    """A hash with the version of the recipe that made it. Version 1 has no mark.

    A stored hash cannot be converted to another recipe without the pixels, so a recipe never changes: a
    new one takes the next version.
    """
    return digest if version == 1 else f"v{version}:{digest}"
