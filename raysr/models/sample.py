"""`raysr sample`: a model's images, as one grid or as a folder of files."""

from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor

from raysr.data.images.codec import encode_png
from raysr.data.images.formats import EXTENSIONS
from raysr.data.images.sheets import grid
from raysr.data.seeding import seeded
from raysr.data.source import chunks
from raysr.errors import InputError, RunError, suggest
from raysr.records.outputs import check_outputs
from raysr.storage.paths import StoredPath
from raysr.system.threads import in_threads
from raysr.training.interface.pictures import is_image
from raysr.training.interface.saved_model import Sampling, SavedModel

_MOST_IN_A_GRID = 4096
_MOST_PIXELS_IN_A_GRID = 16384**2
_MOST_CLASS_COLUMNS = 20
_WRITERS = 8  # they mostly wait for the storage


@torch.no_grad()
def write_samples(
    model: SavedModel, out: StoredPath, *, count: int, seed: int, only: str | None, overwrite: bool = False
) -> None:
    """A `.png` gets one grid. A folder gets a file for each image, in a sub-folder for each class.

    The classes come in turn, unless `only` names one.
    """
    if not isinstance(model, Sampling):
        raise model.refusal("generate images from noise. That needs a `Model` with a method `sample`.")
    class_names = [str(name) for name in getattr(model, "class_names", ())]
    label = None if only is None else _find_class(only, class_names)

    def labels(part: range) -> list[int]:
        return [at % len(class_names) if label is None else label for at in part] if class_names else []

    def generate(part: range) -> Tensor:
        classes = torch.tensor(labels(part), device=model.device) if class_names else None
        with seeded(model.device, seed, "sample", part.start):
            images = model.sample(seed, part, classes)
        if not (
            isinstance(images, Tensor) and images.dim() == 4 and is_image(images) and len(images) == len(part)
        ):
            raise InputError(f"`sample` of {model.card.style} must give an NCHW image for each position")
        if not images.isfinite().all():
            raise RunError(
                "the generator gives values that are not finite. Use weights from an earlier step."
            )
        return images.float().cpu().clamp(0, 1).mul(255).round() / 255

    def files(part: range) -> list[StoredPath]:
        folders = [out / class_names[number] for number in labels(part)] or [out] * len(part)
        return [folder / f"seed{seed}-{at:05d}.png" for at, folder in zip(part, folders, strict=True)]

    side = max(generate(range(1)).shape[-2:])
    as_grid = _is_grid(out, count, side)
    check_outputs([out] if as_grid else files(range(count)), [model.file], overwrite=overwrite)
    if as_grid:
        by_class = label is None and 0 < len(class_names) <= min(count, _MOST_CLASS_COLUMNS)
        images = torch.cat([generate(part) for part in chunks(count, side)])
        return out.write(encode_png(grid(images, len(class_names) if by_class else None, dark=True)))
    made = (each for part in chunks(count, side) for each in zip(files(part), generate(part), strict=True))
    with in_threads(_write, made, threads=_WRITERS, ahead=2 * _WRITERS) as written:
        deque(written, maxlen=0)


def _write(made: tuple[StoredPath, Tensor]) -> None:
    file, image = made
    file.write(encode_png(image))


def _is_grid(out: StoredPath, count: int, side: int) -> bool:
    name = out.name.lower()
    if not name.endswith(".png"):
        if name.endswith(EXTENSIONS) or out.is_file():
            raise InputError(f"{out} must be a .png file for a grid, or a folder for single images")
        return False
    if count > (most := min(_MOST_IN_A_GRID, _MOST_PIXELS_IN_A_GRID // side**2)):
        raise InputError(f"a grid holds up to {most:,} images. Name a folder in place of {out.name}.")
    return True


def _find_class(name: str, class_names: Sequence[str]) -> int:
    if not class_names:
        raise InputError(
            "this model has no classes, as it would with `conditional: true`. Leave out --class."
        )
    if name not in class_names:
        raise InputError(f"this model has no class '{name}'. {suggest(name, class_names)}")
    return class_names.index(name)
