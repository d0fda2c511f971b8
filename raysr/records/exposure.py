"""Whether a model has met the images that it is scored on, in training or in being chosen."""

import heapq
from collections.abc import Collection, Iterable
from typing import Literal

from pydantic import BaseModel

Exposure = Literal["trained", "chosen"]

_SAMPLED = 4096
_DIGITS = 12  # a million other images then match a sample by chance once in 70,000 times


class SeenImages(BaseModel):
    """The part of a model card that tells an `Exposure` of any set."""

    trained_sets: list[str] = []
    """The run's validation sets that share images with its training data."""
    chosen_sets: list[str] = []
    """Those that gave its objectives."""
    trained: str = ""
    """`sample_of` the training images."""
    chosen: str = ""
    """`sample_of` the images of `chosen_sets`."""

    def exposure(self, names: Collection[str], digests: Iterable[str]) -> Exposure | None:
        """Of a set with these images. `names` are those of the run's validation sets that it equals."""
        short = {digest[:_DIGITS] for digest in digests}
        if any(name in self.trained_sets for name in names) or not short.isdisjoint(self.trained.split()):
            return "trained"
        if any(name in self.chosen_sets for name in names) or not short.isdisjoint(self.chosen.split()):
            return "chosen"
        return None


def sample_of(digests: Iterable[str]) -> str:
    """The hashes of all the images of a small set, and of a fixed random sample of a large one."""
    return " ".join(heapq.nsmallest(_SAMPLED, (digest[:_DIGITS] for digest in digests)))
