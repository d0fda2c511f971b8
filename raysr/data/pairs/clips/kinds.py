"""The sections of sets of clips, each of which opens itself."""

from collections.abc import Sequence
from typing import Any

from raysr.data.pairs.clips.config import ScoredClipsConfig, WindowsConfig
from raysr.data.pairs.clips.training import TrainClips
from raysr.data.pairs.clips.validation import ValClips
from raysr.data.pairs.config import each_location
from raysr.data.pairs.interface import TrainingKind, ValidationKind


class TrainClipsConfig(WindowsConfig, TrainingKind):
    """A training set of clips, which is any that has `frames`."""

    @property
    def shrinks_hr(self) -> bool:
        return self.lr is None and self.degradation is None

    @property
    def hr_patch(self) -> int:
        return self.patch

    def open_training(
        self, *, scale: int, channels: int, seed: int, batch_size: int, held_out: Sequence[str]
    ) -> TrainClips:
        form: dict[str, Any] = {"scale": scale, "channels": channels, "seed": seed, "held_out": held_out}
        return TrainClips(self, batch_size=batch_size, **form)


class ValClipsConfig(ScoredClipsConfig, ValidationKind):
    """A set of clips to score on. With only `lr`, it gives pictures, outputs and no-reference scores."""

    @property
    def has_reference(self) -> bool:
        return bool(self.hr or self.photos)

    @property
    def shrinks_hr(self) -> bool:
        return self.lr is None and self.degradation is None

    @property
    def folders(self) -> tuple[str, ...]:
        """None of a set that may be a small part of its folder."""
        if self.list or self.exclude:
            return ()
        return each_location(self.hr) + each_location(self.lr) + each_location(self.photos)

    def open(self, *, scale: int, channels: int, min_size: int) -> ValClips:
        return ValClips(self, scale=scale, channels=channels, min_size=min_size)
