"""Finds images among shards by the digests of their pixels, without a list of them all."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

from raysr.data.shards.folder import ShardFolder, patiently

_NAMED = 8


class ShardDigests(Mapping[str, str]):
    """The `by_digest` of a set that has shards.

    Any digest can be looked up, and `among` does that for many at once. But iterating gives only the lowest
    few thousand of each folder, which are a random sample.
    """

    def __init__(self, folders: Sequence[ShardFolder], channels: int, others: Mapping[str, str] = {}) -> None:
        """`others` is the `by_digest` of the set's further images."""
        self._folders, self._channels, self._others = folders, channels, others

    def beside(self, others: Mapping[str, str]) -> "ShardDigests":
        return ShardDigests(self._folders, self._channels, others)

    def among(self, digests: Iterable[str]) -> dict[str, str]:
        """Those of these that the set has. Only the first few get their files' names, which take requests."""
        digests = list(digests)
        found = shared_with(self._others, digests)
        for folder in self._folders:
            numbers = patiently(str(folder.path), partial(folder.find, digests))
            for count, (digest, number) in enumerate(numbers.items()):
                name = f"image {number:,}"
                if count < _NAMED:
                    name = patiently(str(folder.path), partial(folder.name, "images", number))
                found[digest] = f"{folder.path}/{name}"
        return found

    def __getitem__(self, digest: str) -> str:
        return self.among([digest])[digest]

    def __iter__(self) -> Iterator[str]:
        yield from self._others
        for folder in self._folders:
            yield from folder.index.lowest_digests[self._channels].split()

    def __len__(self) -> int:
        return sum(1 for _ in self)


def shared_with(images: Mapping[str, str], digests: Iterable[str]) -> dict[str, str]:
    """The part of a set's `by_digest` that has these digests."""
    if isinstance(images, ShardDigests):
        return images.among(digests)
    return {digest: images[digest] for digest in digests if digest in images}


def merged(first: Mapping[str, str], second: Mapping[str, str]) -> Mapping[str, str]:
    """The `by_digest` of two parts of one set."""
    if isinstance(second, ShardDigests):
        return second.beside(first)
    return first.beside(second) if isinstance(first, ShardDigests) else {**first, **second}
