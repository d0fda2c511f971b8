"""LR/HR pairs: random aligned crops for training, whole images for validation."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from raysr.config.parts import Part
from raysr.data.crops import Crops, draw_crops
from raysr.data.custom import DatasetSource
from raysr.data.images.codec import to_float
from raysr.data.images.listing import ImageFile
from raysr.data.imageset import ImageSet
from raysr.data.levels import as_float
from raysr.data.pairs.config import PairsConfig, TrainPairsConfig
from raysr.data.pairs.detail import draw_by_detail
from raysr.data.pairs.interface import Input, Pair, ValidationSet
from raysr.data.pairs.opening import open_hr, open_pairs
from raysr.data.pairs.sharded import open_training_images, open_training_pairs
from raysr.data.sets import TrainingSet
from raysr.data.source import Batch
from raysr.errors import InputError


class TrainPairs(TrainingSet):
    """Aligned `lr` and `hr` crops, NCHW, uint8 or uint16. An epoch crops each file once."""

    def __init__(
        self,
        config: TrainPairsConfig,
        *,
        scale: int,
        channels: int = 3,
        seed: int = 0,
        batch_size: int = 1,
        held_out: Sequence[str] = (),
    ) -> None:
        hr, lr, self.origin = open_training_pairs(
            config, scale=scale, channels=channels, batch_size=batch_size, held_out=held_out
        )
        # A shard's digest covers both sides of its pairs.
        self.file_sets = [hr, lr] if self.origin == "given" and isinstance(lr, ImageSet) else [hr]
        self._hr, self._lr = Crops(hr, config.patch), Crops(lr, config.patch // scale)
        self._config, self._seed = config, seed

    def batch(self, positions: Sequence[int]) -> Batch:
        indices, places, turns = self._draw(positions)
        corners = self._lr.corners(indices, places)
        lr, hr = self._lr.cut_with(self._hr, indices, corners, turns)
        return {"lr": lr, "hr": hr}

    def sample_names(self, positions: Sequence[int]) -> list[str]:
        return self._hr.images.names_of(self._draw(positions)[0])

    def _draw(self, positions: Sequence[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return draw_by_detail(self._config, self._seed, positions, self._hr.images, self._window)

    def _window(self, index: int, place: np.ndarray, turns: np.ndarray) -> np.ndarray:
        top, left = self._lr.corners(index, place).tolist()
        return self._lr.images.window(index, top, left, self._lr.side)


class UnpairedImages(TrainingSet):
    """`lr` and `hr` crops that show different things, as a CycleGAN needs. An epoch covers the larger set."""

    def __init__(
        self,
        config: TrainPairsConfig,
        *,
        scale: int,
        channels: int,
        seed: int,
        batch_size: int = 1,
        held_out: Sequence[str] = (),
    ) -> None:
        self._crops = {}
        for key, enlarged in {"lr": scale, "hr": 1}.items():
            side = config.patch // enlarged
            images = open_training_images(
                config,
                scale=scale,
                channels=channels,
                batch_size=batch_size,
                min_size=side,
                held_out=held_out,
                side=key,
            )
            self._crops[key] = Crops(images, side)
        self.file_sets = [crops.images for crops in self._crops.values()]
        self._turn_chances, self._seed = config.turn_chances, seed

    def __len__(self) -> int:
        return max(images.epoch for images in self.file_sets)

    @property
    def digests(self) -> list[str]:
        return [digest for images in self.file_sets for digest in images.digests]

    def batch(self, positions: Sequence[int]) -> Batch:
        batch = {}
        for key, crops in self._crops.items():
            indices, places, turns = self._draw(key, positions)
            batch[key] = crops.cut(indices, crops.corners(indices, places), turns)
        return batch

    def sample_names(self, positions: Sequence[int]) -> list[str]:
        sides = (crops.images.names_of(self._draw(key, positions)[0]) for key, crops in self._crops.items())
        return [", ".join(names) for names in zip(*sides, strict=True)]

    def _draw(self, key: str, positions: Sequence[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return draw_crops(self._seed, positions, self._crops[key].images, self._turn_chances, f"/{key}")


class ValPairs(ValidationSet):
    """Whole pairs from folders, with HR trimmed to scale x LR."""

    def __init__(self, config: PairsConfig, *, scale: int, channels: int = 3, min_size: int = 1) -> None:
        side = min_size + -min_size % scale
        self._hr, self._lr, self.origin = open_pairs(config, scale=scale, channels=channels, min_size=side)
        self.file_sets = [self._hr, self._lr] if self.origin == "given" else [self._hr]
        self._scale = scale
        self.names = unique_stems(self._hr.files)
        self.file_names = {name: file.name for name, file in zip(self.names, self._hr.files, strict=True)}

    def __getitem__(self, index: int) -> Pair:
        lr = self._lr[index]
        hr = self._hr[index][: lr.shape[0] * self._scale, : lr.shape[1] * self._scale]
        return Pair(self.names[index], to_float(lr), to_float(hr))

    @property
    def lr_digests(self) -> list[str]:
        return self._lr.digests


class ValInputs(ValidationSet):
    """Whole images without ground truth, which are those of `config.hr`."""

    origin = "given"
    has_reference = False

    def __init__(self, config: PairsConfig, *, channels: int = 3) -> None:
        self._images = open_hr(config, scale=1, channels=channels, min_size=1)
        self.file_sets = [self._images]
        self.names = unique_stems(self._images.files)

    def __getitem__(self, index: int) -> Input:
        return Input(self.names[index], to_float(self._images[index]))


class DatasetPair(Pair):
    """A pair with the other tensors of a dataset's item."""

    others: Batch

    @property
    def further(self) -> Batch:
        return {"hr": self.hr} | self.others


class DatasetPairs(DatasetSource, ValidationSet):
    """The pairs of a user's dataset."""

    origin: str = "dataset"
    runs_user_code = True

    def __init__(self, section: Part, *, scale: int, channels: int) -> None:
        super().__init__(section.build(), channels=channels)
        self._section, self._scale = section, scale

    def __getitem__(self, index: int) -> Pair:
        item = self.item(index)
        check_pair(item, self._scale)
        pair = DatasetPair(f"{index:05d}", as_float(item.pop("lr")), as_float(item.pop("hr")))
        pair.others = item
        return pair

    @property
    def digests(self) -> list[str]:
        return [self._section.model_dump_json()]


def check_pair(item: Mapping[str, Tensor], scale: int) -> None:
    """Refuses a dataset's item, or a batch of them, that is no pair at this scale."""
    if not {"lr", "hr"} <= item.keys():
        raise InputError(f"each item needs tensors `lr` and `hr`, but has {', '.join(item)}")
    lr, hr = item["lr"].shape[-2:], item["hr"].shape[-2:]
    if [side * scale for side in lr] != list(hr):
        raise InputError(f"`hr` is {list(hr)} and `lr` is {list(lr)}, which is not the scale {scale}")


def unique_stems(files: list[ImageFile]) -> list[str]:
    """A distinct name for each file: `a` for `a.png`, or `a_png` if there is an `a.jpg` too.

    Where names repeat from folder to folder, all begin with their folder's number, as in `2/a`.
    """
    # Outputs are saved under these. A Windows archive can leave `\` in names, and a list can use `..`.
    parts = (file.stem.replace("\\", "_").split("/") for file in files)
    stems = ["/".join(part for part in each if part not in ("", "..")) for each in parts]
    folders = [file.folder for file in files]
    if len(set(zip(folders, stems, strict=True))) > len(set(stems)):
        numbers = {folder: number for number, folder in enumerate(dict.fromkeys(folders), 1)}
        stems = [f"{numbers[folder]}/{stem}" for folder, stem in zip(folders, stems, strict=True)]
    counts = Counter(stems)
    taken, names = set(counts), []
    for file, name in zip(files, stems, strict=True):
        if counts[name] > 1:
            name = f"{name}_{file.path.suffix[1:]}"
            while name in taken:
                name += "_"
            taken.add(name)
        names.append(name)
    return names
