"""A baseline's scores, kept beside the image cache so that a node computes them once."""

import hashlib
import json
import logging
from pathlib import Path

from raysr import __version__
from raysr.errors import RunError
from raysr.storage.paths import StoredPath, cache_root

log = logging.getLogger(__name__)


def baselines_folder() -> Path:
    return cache_root() / "baselines"


def _file(key: str) -> Path:
    return baselines_folder() / f"{hashlib.sha256(f'{__version__} {key}'.encode()).hexdigest()[:32]}.json"


def read_baseline(key: str) -> dict[str, float] | None:
    """`key` must hold all that the scores depend on."""
    try:
        return dict(json.loads(_file(key).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None  # computing them anew mends this


def write_baseline(key: str, scores: dict[str, float]) -> None:
    try:
        StoredPath(str(_file(key))).write(json.dumps(scores).encode())
    except RunError as error:
        log.warning("the baseline is not cached (%s). Point RAYSR_CACHE at a writable disk.", error.__cause__)
