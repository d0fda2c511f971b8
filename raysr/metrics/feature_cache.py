"""The features of real images, kept beside the image cache so that they are computed once."""

import logging
from pathlib import Path

import safetensors.torch
from torch import Tensor

from raysr.errors import RunError
from raysr.storage.paths import StoredPath, cache_root

log = logging.getLogger(__name__)


def features_folder() -> Path:
    return cache_root() / "features"


def read_features(key: str) -> Tensor | None:
    file = features_folder() / f"{key}.safetensors"
    if not file.is_file():
        return None
    try:
        return safetensors.torch.load(file.read_bytes())["features"]
    except (OSError, KeyError, safetensors.SafetensorError) as error:
        log.warning("%s cannot be read (%s), so its features are computed again", file, error)
        return None


def write_features(key: str, features: Tensor) -> None:
    file = StoredPath(str(features_folder())) / f"{key}.safetensors"
    try:
        file.write(safetensors.torch.save({"features": features.contiguous()}))
    except RunError as error:
        log.warning(
            "the real images' features are not cached (%s), so every trial computes them. "
            "Point RAYSR_CACHE at a writable disk.",
            error.__cause__,
        )
