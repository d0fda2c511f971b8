"""What a kind of LR/HR data tells the styles: as a section of the file, and as an opened set."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from raysr.data.sets import Kind, OpenedSet, TrainingSet, fingerprint, versioned


class Pair(NamedTuple):
    """One validation image and its input, CHW in [0, 1]."""

    name: str
    lr: Tensor
    hr: Tensor

    @property
    def further(self) -> dict[str, Tensor]:
        """What a model can read after the LR image."""
        return {"hr": self.hr}


class Input(NamedTuple):
    """One validation image without ground truth, CHW in [0, 1]."""

    name: str
    lr: Tensor

    @property
    def further(self) -> dict[str, Tensor]:
        return {}


class ValidationSet(OpenedSet, ABC):
    """An opened validation set: a sequence of whole images."""

    origin: str
    """Of the LR images: `given`, `bicubic`, `degraded` or `dataset`."""
    has_reference = True
    runs_user_code = False
    """Such code can change without a trace, so no score of the set may be cached."""
    file_names: Mapping[str, str] = {}
    """Each sample's file by the sample's name, where it has one."""
    hash_version = 1

    @abstractmethod
    def __getitem__(self, index: int) -> Pair | Input: ...

    def hr_pixels(self, index: int) -> np.ndarray:
        """The ground truth as HWC, on any scale. Of a file's pixels, only those that are used get read."""
        if self.file_sets:
            return self.file_sets[0][index]
        return self[index].further["hr"].permute(1, 2, 0).numpy()

    @property
    def lr_digests(self) -> list[str]:
        """What decides the LR images, beside `digests`."""
        return []

    @property
    def fingerprint(self) -> str:
        return versioned(fingerprint("".join([*self.digests, *self.lr_digests])), self.hash_version)


class _PairKind(Kind):
    @property
    def shrinks_hr(self) -> bool:
        """Whether the LR images are made by bicubic alone."""
        return False


class TrainingKind(_PairKind):
    """The base of a section that can be `data.train`."""

    has_further_inputs: ClassVar[bool] = False
    """Whether a batch can hold more than `lr` and `hr`."""

    @property
    def is_unpaired(self) -> bool:
        return False

    @abstractmethod
    def open_training(
        self, *, scale: int, channels: int, seed: int, batch_size: int, held_out: Sequence[str]
    ) -> TrainingSet:
        """Batches of `lr` and `hr`, without the images in the folders of `held_out`.

        `batch_size` is that of all ranks together. Only the order of shards depends on it.
        """


class ValidationKind(_PairKind):
    """The base of a section that can be a set of `data.val`."""

    @property
    def has_reference(self) -> bool:
        return True

    @abstractmethod
    def open(self, *, scale: int, channels: int, min_size: int) -> ValidationSet:
        """`min_size` is the shortest side that a ground truth needs to be scored."""
