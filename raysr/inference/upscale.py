"""`raysr upscale`: choosing each input's output file, and writing it."""

import logging
from collections import Counter
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import torch

from raysr.data.images.codec import BadImageError, read_picture
from raysr.data.images.listing import EXTENSIONS, list_images
from raysr.errors import InputError, RunError
from raysr.inference.encoding import ENCODERS
from raysr.inference.pictures import enlarging, self_ensemble
from raysr.networks.resemblance import warning_if_unlike
from raysr.networks.tiling import (
    PROBE_SIDE,
    Enlargement,
    choose_tile,
    enlarged_strips,
    retry_with_smaller_tiles,
)
from raysr.storage.destinations import check_writable, identity, writing
from raysr.storage.mirror import local_copy
from raysr.storage.paths import StoredPath
from raysr.styles.paired.saved_model import ImageUpscaler
from raysr.training.precision import strict_fp32
from raysr.training.saved_model import FolderUpscaler, SavedModel

log = logging.getLogger(__name__)

_LISTED = 10


class Task(NamedTuple):
    """One input, and the file that it becomes."""

    name: str
    source: Path
    """An image, or a burst's folder."""
    target: StoredPath


def plan_tasks(model: SavedModel, source: StoredPath, out: StoredPath) -> list[Task]:
    """Refuses, before anything is written, a plan that would overwrite an input."""
    root = Path(local_copy(source.root))
    if isinstance(model, FolderUpscaler):
        frames = model.find_inputs(root)
        found = {folder.relative_to(root).as_posix(): folder for folder in frames}
        alone, stems = list(found) == ["."], {name: root.name if name == "." else name for name in found}
        inputs = [file for files in frames.values() for file in files]
    else:
        if not root.exists() and not source.root.lower().startswith("builtin:"):
            raise InputError(f"{source} does not exist. IN is an image, or a folder of images.")
        alone = root.is_file()
        found = {root.name: root} if alone else _images_in(root)
        stems, inputs = _stems(list(found)), list(found.values())
    if _names_a_file(out, alone):
        if not alone:
            raise InputError(f"{source} is a folder of inputs, so OUT must be a folder too, not {out.name}")
        tasks = [Task(root.name, only, out) for only in found.values()]
    else:
        tasks = [
            Task(root.name if alone else name, found[name], out / f"{stems[name]}.png") for name in found
        ]
    if source.local is None:
        protected = {
            identity(source / file.relative_to(root).as_posix() if file != root else source)
            for file in inputs
        }
    else:
        protected = {identity(StoredPath(str(file))) for file in inputs}
    for task in tasks:
        if identity(task.target) in protected:
            raise InputError(
                f"this would overwrite {task.target}, which is an input. Choose an OUT outside IN."
            )
        check_writable(task.target, suffixes=ENCODERS)
    return tasks


def _images_in(folder: Path) -> dict[str, Path]:
    others: list[str] = []
    images = {file.name: file.path for file in list_images(folder, others)}
    if others:
        names = ", ".join(sorted(others)[:_LISTED]) + (" and more" if len(others) > _LISTED else "")
        log.warning(f"Skipping {len(others):,} file(s) that are not {', '.join(EXTENSIONS)}: {names}")
    return images


def _names_a_file(out: StoredPath, alone: bool) -> bool:
    if out.local is not None and out.local.is_dir():
        return False
    return bool(out.suffix) if alone else out.suffix in EXTENSIONS


def _stems(names: list[str]) -> dict[str, str]:
    """Each name without its extension, but with it where `a.jpg` and `a.png` would become one file."""
    stems = {name: str(PurePosixPath(name).with_suffix("")) for name in names}
    while True:
        uses = Counter(stem.casefold() for stem in stems.values())
        clashing = [name for name, stem in stems.items() if uses[stem.casefold()] > 1 and stem != name]
        if not clashing:
            return stems
        stems |= {name: name for name in clashing}


class Upscaler:
    def __init__(self, model: SavedModel, *, tile: int | None, ensemble: bool) -> None:
        if not isinstance(model, ImageUpscaler | FolderUpscaler):
            raise model.refusal("enlarge images")
        if ensemble and isinstance(model, FolderUpscaler):
            raise InputError("a flipped burst is no longer RGGB, so leave out --ensemble")
        shape = model.input_shape(PROBE_SIDE)
        self._model = model
        network = self_ensemble(model.module) if ensemble else model.module
        self._network = warning_if_unlike(network, str(model.file))
        self._tile = tile or choose_tile(model.module, torch.zeros(shape, device=model.device))

    @strict_fp32()
    def run(self, task: Task, progress: Callable[[float], None]) -> None:
        """Halves the tile, for this and all later tasks, whenever memory runs out."""
        job = self._read(task.source)

        def write(tile: int) -> None:
            with writing(task.target) as file:
                ENCODERS[task.target.suffix](file, job, enlarged_strips(job, tile, progress))

        _, self._tile = retry_with_smaller_tiles(write, job.size, self._tile)

    def _read(self, source: Path) -> Enlargement:
        model = self._model
        if isinstance(model, FolderUpscaler):
            return model.enlargement(source)
        try:
            picture = read_picture(source)
        except BadImageError as error:
            raise InputError(error.reason) from error
        except OSError as error:
            raise RunError(f"cannot be read ({error.strerror})") from error
        scale = model.scale
        return enlarging(picture, self._network, scale=scale, channels=model.channels, device=model.device)
