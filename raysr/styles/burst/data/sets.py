"""A user's dataset as bursts, and the types of all opened sets."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from raysr.config.parts import Part
from raysr.data.custom import DatasetSource
from raysr.data.levels import WHITE, as_float
from raysr.data.seeding import CPU, seeded
from raysr.data.sets import fingerprint
from raysr.data.source import Batch
from raysr.errors import InputError
from raysr.styles.burst.data.camera import Camera, auto_exposure
from raysr.styles.burst.data.photos import BurstPair, TrainPhotos, ValPhotos
from raysr.styles.burst.data.recorded import RecordedBursts
from raysr.styles.burst.data.synthesis import Synthesis


class OwnBursts(DatasetSource):
    """A user's dataset, cut down to the first `frames` of each burst."""

    def __init__(self, config: Part, synthesis: Synthesis, *, aligned: bool, seed: int = 0) -> None:
        self.aligned = aligned
        self._identity = config.model_dump_json()
        super().__init__(config.build(), seed)
        self.fingerprint = fingerprint(repr((self.digests, config.arguments.get("patch"), None)))
        self._frames, self._scale = synthesis.frames, synthesis.scale

    @property
    def digests(self) -> list[str]:
        return [self._identity]

    def batch(self, positions: Sequence[int]) -> Batch:
        return self._checked(super().batch(positions))

    def load(self, index: int, device: torch.device) -> BurstPair:
        with seeded(CPU, "validation burst", index):
            item = self.item(index)
        batch = self._checked({key: tensor[None] for key, tensor in item.items()})
        burst, hr = (as_float(batch[key][0]) for key in ("burst", "hr"))
        camera = auto_exposure(hr, torch.ones(3))
        if item.keys() & set(Camera._fields):
            shapes = [list(item[key].shape) if key in item else None for key in Camera._fields]
            if shapes != [[3, 3], [3]]:
                raise InputError("for pictures, give both a 3x3 `rgb2cam` and three `gains`, or neither")
            camera = Camera(item["rgb2cam"].float(), item["gains"].float())
        return BurstPair(f"{index:05d}", burst.to(device), hr.to(device), camera)

    def _checked(self, batch: Mapping[str, Tensor]) -> Batch:
        if not {"burst", "hr"} <= batch.keys():
            raise InputError(f"each item needs tensors `burst` and `hr`, but has {', '.join(batch)}")
        burst, hr = list(batch["burst"].shape[1:]), list(batch["hr"].shape[1:])
        if len(burst) != 4 or burst[1] != 4:
            raise InputError(f"`burst` is {burst}, but must be [frames, 4, height, width]: planes R, G, G, B")
        expected = [3, *(side * 2 * self._scale for side in burst[2:])]
        if hr != expected:
            raise InputError(
                f"`hr` is {hr}, but a `burst` of {burst} at scale {self._scale} needs {expected}"
            )
        if burst[0] < self._frames:
            raise InputError(f"`burst` has {burst[0]} frames, not {self._frames}. Lower `data.frames`.")
        kept = {"burst": batch["burst"][:, : self._frames], "hr": batch["hr"]}
        return {key: t if t.dtype in WHITE else t.float() for key, t in kept.items()}


TrainBursts = TrainPhotos | RecordedBursts | OwnBursts
ValBursts = ValPhotos | RecordedBursts | OwnBursts
