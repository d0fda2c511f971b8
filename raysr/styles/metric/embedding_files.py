"""Embedding a folder of images with a trained encoder, and the files that hold the result."""

import csv
import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from raysr.data.classes import open_classes
from raysr.data.images.codec import BadImageError, read_image
from raysr.data.images.listing import list_images
from raysr.data.images.problems import report_problems
from raysr.errors import InputError
from raysr.storage.mirror import local_copy
from raysr.styles.metric.data_config import InputFormat
from raysr.styles.metric.datasets import as_batch
from raysr.styles.metric.views import middle_view


@torch.no_grad()
def embed_images(
    encoder: nn.Module,
    shape: InputFormat,
    location: str,
    *,
    device: torch.device,
    batch_size: int,
    skip_bad: bool = False,
) -> tuple[np.ndarray, list[str]]:
    """A unit vector and a name for each image of a folder, a single file or a built-in set."""
    images = _read(location, shape.channels, skip_bad)
    views = ((name, middle_view(pixels, shape.size, shape.resize or shape.size)) for name, pixels in images)
    names, parts = [], []
    while batch := dict(itertools.islice(views, batch_size)):
        names += list(batch)
        parts.append(encoder((as_batch(list(batch.values())) / 255).to(device)).cpu())
    return torch.cat(parts).numpy(), names


def _read(location: str, channels: int, skip_bad: bool) -> Iterator[tuple[str, np.ndarray]]:
    """One image at a time and past the cache, since each is needed only once."""
    if location.lower().startswith("builtin:"):
        builtin = open_classes(location, channels=channels)
        yield from zip(builtin.names, builtin, strict=True)
        return
    place = Path(local_copy(location))
    if not place.exists():
        raise InputError(f"there is no image or folder {place}. Check the path.")
    files = {place.name: place} if place.is_file() else {file.name: file.path for file in list_images(place)}
    problems = {}
    for name, path in files.items():
        try:
            pixels = read_image(path, channels)
        except BadImageError as error:
            problems[path] = error.reason
            continue
        if skip_bad or not problems:
            yield name, pixels
    report_problems(problems, usable=len(files) - len(problems), skip_bad=skip_bad)


def _classes(names: Sequence[str]) -> list[str]:
    return [name.partition("/")[0] if "/" in name else "" for name in names]


def encode_npz(embeddings: np.ndarray, names: Sequence[str]) -> bytes:
    content = io.BytesIO()
    np.savez(content, embeddings=embeddings, names=np.array(names), classes=np.array(_classes(names)))
    return content.getvalue()


def encode_csv(embeddings: np.ndarray, names: Sequence[str]) -> bytes:
    content = io.StringIO()
    table = csv.writer(content, lineterminator="\n")
    table.writerow(["name", "class", *range(embeddings.shape[1])])
    table.writerows([*row, *vector] for *row, vector in zip(names, _classes(names), embeddings, strict=True))
    return content.getvalue().encode(errors="surrogateescape")


FILE_FORMATS: dict[str, Callable[[np.ndarray, Sequence[str]], bytes]] = {
    ".npz": encode_npz,
    ".csv": encode_csv,
}
