"""Baselines' scores and real images' features, kept beside the image cache so that they are computed once."""

import hashlib
import json
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import safetensors.torch
from torch import Tensor

from raysr import __version__
from raysr.errors import InputError, RunError
from raysr.storage.paths import StoredPath, cache_root
from raysr.storage.private_cache import make_private, prepare_cache

log = logging.getLogger(__name__)

T = TypeVar("T")


def baselines_folder() -> Path:
    return cache_root() / "baselines"


def features_folder() -> Path:
    return cache_root() / "features"


def read_baseline(key: str) -> dict[str, dict[str, float]] | None:
    """Each image's scores. `key` must hold all that they depend on."""
    return _read(_baseline_file(key), lambda content: {name: dict(row) for name, row in json.loads(content)})


def write_baseline(key: str, rows: Mapping[str, dict[str, float]]) -> None:
    _write(_baseline_file(key), json.dumps(list(rows.items())).encode(), "the baseline's scores")


def read_features(key: str) -> Tensor | None:
    return _read(
        features_folder() / f"{key}.safetensors", lambda content: safetensors.torch.load(content)["features"]
    )


def write_features(key: str, features: Tensor) -> None:
    content = safetensors.torch.save({"features": features.contiguous()})
    _write(features_folder() / f"{key}.safetensors", content, "the real images' features")


def _baseline_file(key: str) -> Path:
    return baselines_folder() / f"{hashlib.sha256(f'{__version__} {key}'.encode()).hexdigest()[:32]}.json"


def _read(file: Path, decode: Callable[[bytes], T]) -> T | None:
    try:
        if not file.is_file():
            return None
        make_private(file.parent, file)
        return decode(file.read_bytes())
    except (OSError, ValueError, TypeError, KeyError, safetensors.SafetensorError) as error:
        log.warning("%s cannot be read (%s), so its content is computed again", file, error)
        return None


def _write(file: Path, content: bytes, what: str) -> None:
    try:
        prepare_cache(file.parent)
        StoredPath(str(file)).write(content)
        make_private(file)
    except (InputError, RunError) as error:
        log.warning(
            "%s are not cached (%s). Point RAYSR_CACHE at a writable disk.", what, error.__cause__ or error
        )
