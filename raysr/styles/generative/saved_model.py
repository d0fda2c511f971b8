"""A saved `generative` model, which can be scored, and writes its images to one grid or to a folder."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from raysr.data.images.codec import encode_png
from raysr.data.images.formats import EXTENSIONS
from raysr.errors import InputError, RunError, suggest
from raysr.records.outputs import check_outputs
from raysr.storage.paths import StoredPath
from raysr.styles.generative.config import NoiseGeneratorConfig
from raysr.styles.generative.evaluation import create_validators, sets_of_run
from raysr.styles.generative.generation import SeededGenerator, as_saved, chunks, grid
from raysr.training.interface.saved_model import SavedModel, TensorSignature
from raysr.training.interface.validator import Validator

_MOST_IN_A_GRID = 4096
_MOST_PIXELS_IN_A_GRID = 16384**2
_MOST_CLASS_COLUMNS = 20


class GenerativeModel(SavedModel):
    """Maps noise, and a class if it is conditional, to images in [-1, 1]."""

    NetworkSection = NoiseGeneratorConfig
    scoring_options = ("images", "split", "samples", "extractor")

    def signature(self) -> tuple[list[TensorSignature], TensorSignature]:
        noise = TensorSignature("noise", (-1, self.description["noise_size"]))
        labels = [TensorSignature("label", (-1,), "int64")] if self.description["class_names"] else []
        return [noise, *labels], TensorSignature("image", (-1, -1, -1, -1))

    def example_inputs(self, count: int) -> list[Tensor]:
        classes = len(self.description["class_names"])
        labels = [torch.randint(classes, (count,))] if classes else []
        return [torch.randn(count, self.description["noise_size"]), *labels]

    def _generator(self) -> SeededGenerator:
        classes = len(self.description["class_names"])
        return SeededGenerator(self.module, self.device, self.description["noise_size"], classes)

    @cached_property
    def image_shape(self) -> tuple[int, int]:
        """The channels and the side of its images."""
        _, channels, side, _ = self._generator().images(0, "sample", range(1)).shape
        return channels, side

    def own_sets(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return sets_of_run(values)

    def validators(self, models: Sequence[SavedModel | None], options: Mapping[str, Any]) -> list[Validator]:
        generators = [model for model in models if isinstance(model, GenerativeModel)]
        for other in generators:
            if other.image_shape != self.image_shape:
                first, second = ("{1}x{1}x{0}".format(*each.image_shape) for each in (self, other))
                raise InputError(
                    f"{self.file} makes images of {first}, and {other.file} of {second}. Score them apart."
                )
        return [*create_validators(generators, self.image_shape, options)]

    def write_samples(
        self, out: StoredPath, *, count: int, seed: int, only: str | None, overwrite: bool = False
    ) -> None:
        """A `.png` gets one grid. A folder gets a file for each image, in a sub-folder for each class."""
        class_names = self.description["class_names"]
        generator, side = self._generator(), self.image_shape[1]
        as_grid = _is_grid(out, count, side)
        label = None if only is None else _find_class(only, class_names)

        def files(part: range) -> list[StoredPath]:
            labels = generator.labels(part, label).tolist() if class_names else []
            folders = [out / class_names[number] for number in labels] or [out] * len(part)
            return [folder / f"seed{seed}-{at:05d}.png" for at, folder in zip(part, folders, strict=True)]

        check_outputs([out] if as_grid else files(range(count)), [self.file], overwrite=overwrite)

        def generate(part: range) -> Tensor:
            images = generator.images(seed, "sample", part, label).cpu()
            if not images.isfinite().all():
                raise RunError(
                    "the generator gives values that are not finite. Use weights from an earlier step."
                )
            return as_saved(images)

        if as_grid:
            by_class = label is None and 0 < len(class_names) <= min(count, _MOST_CLASS_COLUMNS)
            images = torch.cat([generate(part) for part in chunks(count, side)])
            return out.write(encode_png(grid(images, len(class_names) if by_class else None)))
        for part in chunks(count, side):
            for file, image in zip(files(part), generate(part), strict=True):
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


def _find_class(name: str, class_names: list[str]) -> int:
    if not class_names:
        raise InputError("this model was trained without `conditional: true`. Leave out --class.")
    if name not in class_names:
        raise InputError(f"this model has no class '{name}'. {suggest(name, class_names)}")
    return class_names.index(name)
