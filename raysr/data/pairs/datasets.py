"""LR/HR pairs: random aligned crops for training, whole images for validation."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from raysr.data.images.codec import to_float
from raysr.data.images.listing import ImageFile
from raysr.data.imageset import FromFiles, ImageSet
from raysr.data.pairs.config import TrainPairsConfig, ValInputsConfig, ValPairsConfig
from raysr.data.pairs.detail import choose_by_detail
from raysr.data.pairs.opening import open_hr, open_pairs
from raysr.data.source import Batch, shuffled_indices, uniform_draws


class TrainPairs(FromFiles):
    """A `BatchSource` of `lr` and `hr` crops, NCHW, uint8 or uint16. An epoch crops each image once."""

    def __init__(
        self,
        config: TrainPairsConfig,
        *,
        scale: int,
        channels: int = 3,
        seed: int = 0,
        held_out: Sequence[str] = (),
    ) -> None:
        self._hr, self._lr, self.origin = open_pairs(
            config, scale=scale, channels=channels, min_size=config.patch, held_out=held_out
        )
        self.file_sets = [self._hr, self._lr] if self.origin == "given" else [self._hr]
        self._scale = scale
        self._seed = seed
        self._candidates = config.detail
        self._lr_patch = config.patch // scale
        self._corner_counts = self._lr.sizes - self._lr_patch + 1
        self._turn_chances = 0.5 * np.array([config.flip, config.rotate, config.rotate])
        self._lr_dtype, self._hr_dtype = self._lr.dtype, self._hr.dtype

    def __len__(self) -> int:
        return len(self._hr)

    @property
    def digests(self) -> list[str]:
        """A hash of each HR image's pixels."""
        return self._hr.digests

    def batch(self, positions: Sequence[int]) -> Batch:
        indices = shuffled_indices(self._seed, positions, len(self))
        draws = uniform_draws(self._seed, positions, "crop", 5)
        indices, places = choose_by_detail(
            self._seed,
            positions,
            (indices, draws[:, :2]),
            candidates=self._candidates,
            images=len(self),
            window=self._lr_window,
        )
        corners = (places * self._corner_counts[indices]).astype(np.int64)
        turns = draws[:, 2:] < self._turn_chances
        side, scale = self._lr_patch, self._scale
        return {
            "lr": cut_patches(self._lr, indices, corners, turns, side, self._lr_dtype),
            "hr": cut_patches(self._hr, indices, corners * scale, turns, side * scale, self._hr_dtype),
        }

    def _lr_window(self, row: int, index: int, place: np.ndarray) -> np.ndarray:
        top, left = map(int, (place * self._corner_counts[index]).tolist())
        return self._lr[index][top : top + self._lr_patch, left : left + self._lr_patch]


def cut_patches(
    images: ImageSet, indices: np.ndarray, corners: np.ndarray, turns: np.ndarray, side: int, dtype: np.dtype
) -> torch.Tensor:
    """An NCHW batch. A row of `corners` is (top, left); of `turns`, (mirrored, upside down, transposed)."""
    batch = np.empty((len(indices), images.channels, side, side), dtype)
    crops = zip(batch, indices.tolist(), corners.tolist(), turns.tolist(), strict=True)
    for sample, index, (top, left), (mirrored, upside_down, transposed) in crops:
        # Turning a compact copy is much faster than reading the large image backwards or by columns.
        patch = images[index][top : top + side, left : left + side].copy(order="K")
        patch = patch[:: -1 if upside_down else 1, :: -1 if mirrored else 1]
        sample[...] = patch.transpose(2, 1, 0) if transposed else patch.transpose(2, 0, 1)
        if patch.dtype != dtype:
            sample *= 257  # an 8-bit image among 16-bit ones: 255 becomes 65535
    return torch.from_numpy(batch)


class Pair(NamedTuple):
    """One validation image and its input, CHW in [0, 1]."""

    name: str
    lr: torch.Tensor
    hr: torch.Tensor


class ValPairs(FromFiles):
    """A validation set: a sequence of whole pairs, with HR trimmed to scale x LR."""

    runs_user_code = False

    def __init__(
        self,
        config: ValPairsConfig,
        *,
        scale: int,
        channels: int = 3,
        min_size: int = 1,
        may_pair: bool = True,
    ) -> None:
        side = min_size + -min_size % scale
        self._hr, self._lr, self.origin = open_pairs(
            config, scale=scale, channels=channels, min_size=side, may_pair=may_pair
        )
        self.file_sets = [self._hr, self._lr] if self.origin == "given" else [self._hr]
        self._scale = scale
        self.names = unique_stems(self._hr.files)
        self.file_names = {name: file.name for name, file in zip(self.names, self._hr.files, strict=True)}

    def __len__(self) -> int:
        return len(self._hr)

    def __getitem__(self, index: int) -> Pair:
        lr = self._lr[index]
        hr = self._hr[index][: lr.shape[0] * self._scale, : lr.shape[1] * self._scale]
        return Pair(self.names[index], to_float(lr), to_float(hr))

    def hr_pixels(self, index: int) -> np.ndarray:
        """The HWC levels of an HR image, of which only those that are used get read."""
        return self._hr[index]

    def __iter__(self) -> Iterator[Pair]:
        return (self[index] for index in range(len(self)))

    @property
    def digests(self) -> list[str]:
        """A hash of each HR image's pixels, before trimming."""
        return self._hr.digests

    @property
    def lr_digests(self) -> list[str]:
        return self._lr.digests


class Input(NamedTuple):
    """One validation image without ground truth, CHW in [0, 1]."""

    name: str
    lr: torch.Tensor


class ValInputs(FromFiles):
    """A validation set without ground truth: a sequence of whole images."""

    origin = "given"

    def __init__(self, config: ValInputsConfig, *, channels: int = 3) -> None:
        alone = ValPairsConfig(
            hr=config.lr, find_lr=False, extensions=config.extensions, skip_bad=config.skip_bad
        )
        self._images = open_hr(alone, scale=1, channels=channels, min_size=1)
        self.file_sets = [self._images]
        self.names = unique_stems(self._images.files)
        self.digests: list[str] = []
        self.lr_digests = self._images.digests

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> Input:
        return Input(self.names[index], to_float(self._images[index]))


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
