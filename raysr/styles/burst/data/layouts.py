"""Recorded bursts, in the folder layouts of the SyntheticBurst and BurstSR benchmarks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from raysr.data.images.png import png_of
from raysr.errors import InputError
from raysr.storage.mirror import local_copy
from raysr.styles.burst.data.camera import Camera, auto_exposure
from raysr.styles.burst.data.inert_pickle import as_numbers, read_pickle
from raysr.styles.burst.data.photos import BurstPair

_LINEAR_WHITE = 2**14
_METADATA = "meta_info.pkl"


class BurstLayout(ABC):
    """Where a benchmark keeps each burst's files, and what their numbers mean."""

    aligned: ClassVar[bool]
    """Whether the ground truth agrees with frame 0 in place and colour."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def folder(self, name: str) -> Path:
        """Where a burst's frames are."""

    @abstractmethod
    def frame_file(self, name: str, frame: int) -> Path: ...

    @abstractmethod
    def truth_file(self, name: str) -> Path: ...

    @abstractmethod
    def read_frames(self, name: str, frames: Sequence[int]) -> Tensor: ...

    @abstractmethod
    def read(self, name: str, frames: Sequence[int]) -> BurstPair: ...

    def frame_count(self, name: str) -> int:
        count = 0
        while self.frame_file(name, count).is_file():
            count += 1
        return count

    def files(self, name: str, frames: int) -> list[Path]:
        """Every file that reading this many frames may open."""
        images = [self.truth_file(name), *(self.frame_file(name, frame) for frame in range(frames))]
        return [*images, *dict.fromkeys(image.with_name(_METADATA) for image in images)]


class SyntheticBurst(BurstLayout):
    aligned = True

    def names(self) -> list[str]:
        return _burst_folders([*self.root.glob("bursts/*/im_raw_*.png"), *self.root.glob("gt/*/im_rgb.png")])

    def folder(self, name: str) -> Path:
        return self.root / "bursts" / name

    def frame_file(self, name: str, frame: int) -> Path:
        return self.folder(name) / f"im_raw_{frame:02d}.png"

    def truth_file(self, name: str) -> Path:
        return self.root / "gt" / name / "im_rgb.png"

    def read_frames(self, name: str, frames: Sequence[int]) -> Tensor:
        burst = [read_planes(self.frame_file(name, frame), 4) / _LINEAR_WHITE for frame in frames]
        return _stack(burst, self.folder(name))

    def camera(self, name: str) -> Camera:
        about = _Metadata(self.truth_file(name))
        red, blue, overall = (about.number(key) for key in ("red_gain", "blue_gain", "rgb_gain"))
        return Camera(about.numbers("rgb2cam", sizes=(9,)).view(3, 3), torch.tensor([red, 1, blue]) * overall)

    def read(self, name: str, frames: Sequence[int]) -> BurstPair:
        burst = self.read_frames(name, frames)
        hr = read_planes(self.truth_file(name), 3) / _LINEAR_WHITE
        return BurstPair(name, burst, hr, self.camera(name))


class BurstSR(BurstLayout):
    """A phone's frames, with a DSLR's picture of the same scene for ground truth."""

    aligned = False

    def names(self) -> list[str]:
        return _burst_folders([*self.root.glob("*/samsung_*"), *self.root.glob("*/canon")])

    def folder(self, name: str) -> Path:
        return self.root / name

    def frame_file(self, name: str, frame: int) -> Path:
        return self.folder(name) / f"samsung_{frame:02d}" / "im_raw.png"

    def truth_file(self, name: str) -> Path:
        return self.folder(name) / "canon" / "im_raw.png"

    def read_frames(self, name: str, frames: Sequence[int]) -> Tensor:
        files = [self.frame_file(name, frame) for frame in frames]
        burst = [
            (read_planes(file, 4) - _Metadata(file).numbers("black_level", sizes=(4,)).view(4, 1, 1)) / 1023
            for file in files
        ]
        return _stack(burst, self.folder(name))

    def read(self, name: str, frames: Sequence[int]) -> BurstPair:
        burst = self.read_frames(name, frames)
        phone, dslr = _Metadata(self.frame_file(name, frames[0])), _Metadata(self.truth_file(name))
        hr = (read_planes(self.truth_file(name), 3) - dslr.rgb("black_level").view(3, 1, 1)) / 16383
        hr *= phone.exposure("Image") / dslr.exposure("EXIF")
        return BurstPair(name, burst, hr, auto_exposure(hr, dslr.rgb("cam_wb")))


def find_layout(location: str) -> BurstLayout | None:
    """None if the folder is not one of recorded bursts."""
    root = Path(local_copy(location))
    if any(root.glob("bursts/*/im_raw_00.png")):
        return SyntheticBurst(root)
    if any(root.glob("*/samsung_00")):
        return BurstSR(root)
    if any(root.glob("*/im_raw_00.png")) or any(root.glob("*/im_rgb.png")):
        raise InputError(
            f"{root} holds only the frames or only the ground truth of bursts. "
            "Name a folder that holds both `bursts` and `gt`."
        )
    if part := next(root.glob("*/*/samsung_00"), None):
        raise InputError(f"{root} holds whole sets of bursts. Name one of them, such as {part.parents[1]}.")
    return None


def read_planes(path: Path, count: int) -> Tensor:
    """A 16-bit PNG as CHW levels, in OpenCV's order: the benchmarks wrote planes as if they were BGR."""
    import cv2

    try:
        content = np.fromfile(path, np.uint8)
    except OSError as error:
        raise InputError(f"{path} cannot be opened ({error.strerror})") from error
    pixels = cv2.imdecode(content, cv2.IMREAD_UNCHANGED) if len(content) else None
    if pixels is None or pixels.dtype != np.uint16 or pixels.shape[2:] != (count,):
        raise InputError(f"{path} is not a sound 16-bit PNG of {count} planes")
    return torch.from_numpy(pixels.transpose(2, 0, 1).astype(np.float32, order="C"))


def encode_planes(linear: Tensor) -> bytes:
    """Linear RGB as SyntheticBurst stores its ground truth."""
    levels = (linear.nan_to_num().clamp(0, 1) * _LINEAR_WHITE).round().permute(1, 2, 0).cpu().numpy()
    return png_of(levels[..., ::-1].astype(np.uint16))  # its files have red where a viewer sees blue


class _Metadata:
    """The `meta_info.pkl` beside an image."""

    def __init__(self, image: Path) -> None:
        self._path = image.with_name(_METADATA)
        self._content = read_pickle(self._path)

    def numbers(self, *keys: str, sizes: Sequence[int]) -> Tensor:
        value: Any = self._content
        for key in keys:
            if not isinstance(value, dict) or key not in value:
                raise InputError(f"{self._path} has no '{key}'")
            value = value[key]
        try:
            numbers = as_numbers(value)
        except ValueError as error:
            raise InputError(f"{self._path}: '{keys[-1]}' cannot be read, since {error}") from None
        if numbers.size not in sizes or not np.isfinite(numbers).all():
            raise InputError(f"{self._path}: '{keys[-1]}' is not {' or '.join(map(str, sizes))} number(s)")
        return torch.tensor(numbers.flatten(), dtype=torch.float32)

    def number(self, *keys: str) -> float:
        """A single number, which must be positive."""
        number = self.numbers(*keys, sizes=(1,)).item()
        if number <= 0:
            raise InputError(f"{self._path}: '{keys[-1]}' is {number:g}, but must be above 0")
        return number

    def rgb(self, key: str) -> Tensor:
        return self.numbers(key, sizes=(3, 4))[[0, 1, -1]]

    def exposure(self, section: str) -> float:
        """How bright this exposure makes a given scene."""
        tags = ("ExposureTime", "ISOSpeedRatings", "FNumber")
        seconds, iso, f_number = (self.number("exif_data", f"{section} {tag}") for tag in tags)
        return seconds * iso / f_number**2


def _burst_folders(parts: Iterable[Path]) -> list[str]:
    """The folders that hold some part of a burst, without hidden ones."""
    return sorted({part.parent.name for part in parts if not part.parent.name.startswith(".")})


def _stack(frames: list[Tensor], folder: Path) -> Tensor:
    if len({frame.shape for frame in frames}) > 1:
        raise InputError(f"the frames in {folder} differ in size")
    return torch.stack(frames)
