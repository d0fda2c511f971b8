"""`raysr embed`: a model's vector for each image, in one file."""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from raysr.data.class_lists import ClassList, is_list, read_list
from raysr.data.classes import open_classes
from raysr.data.images.codec import BadImageError, read_image
from raysr.data.images.problems import report_problems
from raysr.errors import InputError
from raysr.models.input_files import files_in, joined
from raysr.models.portable import work_with_models
from raysr.storage.destinations import check_writable
from raysr.storage.embedding_files import FILE_FORMATS
from raysr.storage.paths import StoredPath
from raysr.system.long_tasks import with_progress
from raysr.system.mapping import InProcess, Mapper, Work
from raysr.training.device.precision import strict_fp32
from raysr.training.interface.saved_model import Embedding, SavedModel

Image = StoredPath | np.ndarray
"""A file, or the pixels of a built-in image."""

_DOWNLOADS_AT_ONCE = 16


class _Embedded(NamedTuple):
    """What came of one batch."""

    rows: np.ndarray | None
    """For its readable images."""
    problems: dict[int, str]
    """Why the others cannot be read, by their place in the batch."""


def write_embeddings(
    model: SavedModel,
    images: str,
    out: StoredPath,
    *,
    batch_size: int,
    skip_bad: bool,
    cluster: Mapper | None = None,
) -> tuple[int, int]:
    """Gives the number of embeddings and their length."""
    if not isinstance(model, Embedding):
        raise model.refusal("give embeddings. That needs a `Model` with `channels` and a method `embed`.")
    check_writable(out, suffixes=FILE_FORMATS)
    listed = read_list(images) if is_list(images) else None
    place = listed.folder if listed else images
    channels = model.channels
    found = _find(place, listed, channels)
    files = list(found.values())
    batches = [files[start : start + batch_size] for start in range(0, len(files), batch_size)]
    if cluster is None:
        work = Work(lambda: partial(_embed, model))
    else:
        work = work_with_models([model], lambda model: partial(_embed, model), reads=[place])
    mapper, done = cluster or InProcess(), list[_Embedded]()
    with closing(mapper.map(work, batches)) as results:
        for result in with_progress(results, "Embedding batches", len(batches)):
            done.append(result)
            if result.problems and not skip_bad:
                break
    # Nothing will be written, so the rest is only read, to name all bad files at once.
    done += mapper.map(Work(lambda: partial(_check, channels), reads=[place]), batches[len(done) :])
    bad = {n * batch_size + row: why for n, each in enumerate(done) for row, why in each.problems.items()}
    problems: dict[Any, str] = {str(files[index]): why for index, why in bad.items()}
    report_problems(problems, usable=len(files) - len(bad), skip_bad=skip_bad)
    names = [name for index, name in enumerate(found) if index not in bad]
    labels = {row.path: row.label for row in listed.rows} if listed else {}
    classes = [labels.get(name, name.partition("/")[0] if "/" in name else "") for name in names]
    rows = np.concatenate([each.rows for each in done if each.rows is not None])
    out.write(FILE_FORMATS[out.suffix](rows, names, classes))
    return len(names), rows.shape[1]


def _find(location: str, listed: ClassList | None, channels: int) -> dict[str, Image]:
    """By name. Files are read past the cache, since each is needed only once."""
    if location.lower().startswith("builtin:"):
        builtin = open_classes(location, channels=channels)
        return dict(zip(builtin.names, builtin, strict=True))
    place = StoredPath(location)
    if place.local is not None and not place.local.exists():
        raise InputError(f"there is no image or folder {place}. Check the path.")
    if listed:
        return {row.path: joined(place, row.path) for row in listed.rows}
    return {place.name: place} if place.is_file() else dict(files_in(place))


@torch.no_grad()
@strict_fp32()
def _embed(model: Any, batch: Sequence[Image]) -> _Embedded:
    problems: dict[int, str] = {}
    # An image is decoded as the model asks for it, since whole photographs would fill the memory.
    readable = _read(batch, model.channels, problems)
    if (first := next(readable, None)) is None:
        return _Embedded(None, problems)
    rows = model.embed(itertools.chain([first], readable))
    if not (isinstance(rows, Tensor) and rows.dim() == 2 and len(rows) == len(batch) - len(problems)):
        raise InputError(f"`embed` of {model.card.style} must give a tensor with one row for each image")
    return _Embedded(rows.float().cpu().numpy(), problems)


def _check(channels: int, batch: Sequence[Image]) -> _Embedded:
    problems: dict[int, str] = {}
    for _ in _read(batch, channels, problems):
        pass
    return _Embedded(None, problems)


def _read(batch: Sequence[Image], channels: int, problems: dict[int, str]) -> Iterator[np.ndarray]:
    """The readable images. The others are noted in `problems`."""
    with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
        downloads = {
            row: pool.submit(image.read)
            for row, image in enumerate(batch)
            if isinstance(image, StoredPath) and image.local is None
        }
        for row, image in enumerate(batch):
            if isinstance(image, np.ndarray):
                yield image
                continue
            try:
                content = downloads.pop(row).result() if row in downloads else None
                yield read_image(image.local or image.name, channels, content=content)
            except FileNotFoundError:
                problems[row] = "does not exist"
            except BadImageError as error:
                problems[row] = error.reason
