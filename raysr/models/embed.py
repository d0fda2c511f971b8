"""`raysr embed`: a model's vector for each image, in one file."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from raysr.data.class_lists import ClassList, is_list, read_list
from raysr.data.classes import open_classes
from raysr.data.images.codec import BadImageError, read_image
from raysr.data.images.listing import list_images
from raysr.data.images.problems import report_problems
from raysr.errors import InputError
from raysr.storage.destinations import check_writable
from raysr.storage.embedding_files import FILE_FORMATS
from raysr.storage.mirror import local_copy
from raysr.storage.paths import StoredPath
from raysr.training.device.precision import strict_fp32
from raysr.training.interface.saved_model import Embedding, SavedModel


@torch.no_grad()
@strict_fp32()
def write_embeddings(
    model: SavedModel, images: str, out: StoredPath, *, batch_size: int, skip_bad: bool
) -> tuple[int, int]:
    """Gives the number of embeddings and their length."""
    if not isinstance(model, Embedding):
        raise model.refusal("give embeddings. That needs a `Model` with `channels` and a method `embed`.")
    check_writable(out, suffixes=FILE_FORMATS)
    listed = read_list(images) if is_list(images) else None
    names: list[str] = []

    def noting_names() -> Iterator[np.ndarray]:
        for name, pixels in _read(images, listed, model.channels, skip_bad):
            names.append(name)
            yield pixels

    # A batch is read as the model asks for it, since whole photographs would fill the memory.
    found, parts = noting_names(), []
    for first in found:
        before = len(names) - 1
        rows = model.embed(itertools.chain([first], itertools.islice(found, batch_size - 1)))
        if not (isinstance(rows, Tensor) and rows.dim() == 2 and len(rows) == len(names) - before):
            raise InputError(f"`embed` of {model.card.style} must give a tensor with one row for each image")
        parts.append(rows.float().cpu())
    labels = {row.path: row.label for row in listed.rows} if listed else {}
    classes = [labels.get(name, name.partition("/")[0] if "/" in name else "") for name in names]
    out.write(FILE_FORMATS[out.suffix](torch.cat(parts).numpy(), names, classes))
    return len(names), parts[0].shape[1]


def _read(
    location: str, listed: ClassList | None, channels: int, skip_bad: bool
) -> Iterator[tuple[str, np.ndarray]]:
    """One image at a time and past the cache, since each is needed only once."""
    if location.lower().startswith("builtin:"):
        builtin = open_classes(location, channels=channels)
        yield from zip(builtin.names, builtin, strict=True)
        return
    place = Path(local_copy(listed.folder if listed else location))
    if not place.exists():
        raise InputError(f"there is no image or folder {place}. Check the path.")
    if listed:
        files = {row.path: place / row.path for row in listed.rows}
    else:
        files = {place.name: place} if place.is_file() else {f.name: f.path for f in list_images(place)}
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
