"""The pictures that scoring keeps for a comparison."""

import uuid
from pathlib import Path

import numpy as np
from torch import Tensor

from raysr.errors import RunError


class Pictures:
    """An image's input, ground truth and outputs, HWC in 8 bits. They wait on disk until they are used."""

    def __init__(self, folder: Path, models: int) -> None:
        self._stem, self._models = folder / uuid.uuid4().hex, models

    def store(self, key: str | int, image: Tensor) -> None:
        """`key` is `lr`, `hr` or a model's index."""
        levels = image.float().nan_to_num().clamp_(0, 1).mul_(255).round_().byte()
        try:
            np.save(self._file(key), np.dstack(list(levels.cpu().numpy())))
        except OSError as error:
            raise RunError(
                f"could not keep the outputs in {self._stem.parent}: {error}. Set TMPDIR to a larger disk."
            ) from error

    def _file(self, key: str | int) -> Path:
        return self._stem.with_suffix(f".{key}.npy")

    def _read(self, key: str | int) -> np.ndarray:
        return np.load(self._file(key), mmap_mode="r")

    @property
    def lr(self) -> np.ndarray:
        return self._read("lr")

    @property
    def hr(self) -> np.ndarray | None:
        return self._read("hr") if self._file("hr").exists() else None

    @property
    def outputs(self) -> list[np.ndarray]:
        return [self._read(index) for index in range(self._models)]
