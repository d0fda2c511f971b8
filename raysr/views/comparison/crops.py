"""Which crops a figure shows: those that `--crop` names, or those in which the models differ most."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from raysr.errors import InputError, some_of
from raysr.models.compare import Block, ModelComparison, OpenedSets
from raysr.models.score import ScoredSet
from raysr.styles.paired.validator import PairValidator
from raysr.system.cores import usable_cores
from raysr.system.long_tasks import with_progress
from raysr.system.threads import in_threads
from raysr.views.comparison.differences import Box, Crop, differing_crops

_BOX = re.compile(r"(.+):(\d+),(\d+),([1-9]\d*)(?:,([1-9]\d*))?")
_PIXELS_AT_ONCE = 2**24  # the search takes 50 bytes for each
_FORM = "IMAGE, or IMAGE:LEFT,TOP,WIDTH[,HEIGHT] in the output's pixels, such as baby:200,180,96"


class AskedCrop(NamedTuple):
    image: str
    """Its name, with or without its set's before it and its extension after it."""
    box: Box | None = None

    @classmethod
    def parse(cls, text: str) -> "AskedCrop":
        if found := _BOX.fullmatch(text):
            left, top, width = map(int, found.group(2, 3, 4))
            return cls(found[1], Box(left, top, width, int(found[5] or width)))
        if not text.strip() or re.search(r":[-\d, x.]*$", text):
            raise InputError(f"--crop is {_FORM}; not '{text}'")
        return cls(text)

    def means(self, set_name: str, image: str) -> bool:
        return not {self.image, self.image.rpartition(".")[0]}.isdisjoint({image, f"{set_name}/{image}"})


class ImageCrops(NamedTuple):
    """An image, and where its outputs differ."""

    block: Block
    scored: ScoredSet
    name: str
    crops: list[Crop]


def check_crops(asked: Sequence[AskedCrop], opened: OpenedSets) -> None:
    """Refuses a crop of no image, or one that reaches beyond its image."""
    if not asked:
        return
    images = [
        (name, image, validator, index)
        for name, validator in opened
        if isinstance(validator, PairValidator)
        for index, image in enumerate(_names_in(validator))
    ]
    if not images:
        raise InputError("--crop is for models that enlarge images. Leave it out.")
    for crop in asked:
        found = [(validator, index) for name, image, validator, index in images if crop.means(name, image)]
        if not found:
            names = list(dict.fromkeys(f"{name}/{image}" for name, image, _, _ in images))
            raise InputError(f"--crop {crop.image} names no image. There are {some_of(names)}.")
        for validator, index in found:
            height, width = (side * validator.scale for side in validator.load(index).lr.shape[-2:])
            if crop.box and not Box(0, 0, width, height).holds(crop.box):
                raise InputError(
                    f"--crop {crop.image} reaches beyond its {width}x{height} pixels. It is {_FORM}."
                )


def _names_in(validator: PairValidator) -> Sequence[str]:
    """A dataset of the user's own has no list of them."""
    pairs = validator.pairs
    return getattr(pairs, "names", None) or [pairs[index].name for index in range(len(pairs))]


def contenders(block: Block) -> list[int]:
    """Bicubic differs from any model more than two models do, so it counts only beside a single one."""
    trained = [index for index, row in enumerate(block.rows) if row.files]
    return trained if len(trained) > 1 else list(range(len(block.rows)))


def find_crops(block: Block, scored: ScoredSet, name: str) -> ImageCrops:
    assert block.scale is not None
    pictures = scored.pictures[name]
    compared = [pictures.outputs[index] for index in contenders(block)]
    if len(compared) == 1:
        enlarged = pictures.lr.repeat(block.scale, 0).repeat(block.scale, 1)
        compared.append(enlarged if pictures.hr is None else pictures.hr)
    return ImageCrops(block, scored, name, differing_crops(compared, 2 * block.scale))


def crops_in(images: Sequence[tuple[Block, ScoredSet, str]]) -> list[ImageCrops]:
    """`find_crops` of each, on all cores."""
    largest = max(math.prod(scored.pictures[name].outputs[0].shape[:2]) for _, scored, name in images)
    threads = max(1, min(usable_cores(), _PIXELS_AT_ONCE // largest))
    with in_threads(lambda each: find_crops(*each), images, threads=threads, ahead=threads) as found:
        return list(with_progress(found, "Finding crops", len(images)))


def crops_to_show(comparison: ModelComparison, asked: Sequence[AskedCrop]) -> Iterator[ImageCrops]:
    """The first crop of each is meant. If none is asked for, each set gives its most different one."""
    sets = [(block, scored) for block in comparison.blocks for scored in block.sets]
    for crop in asked:
        for block, scored in sets:
            for name in (name for name in scored.pictures if crop.means(scored.name, name)):
                given = ImageCrops(block, scored, name, [Crop(crop.box, 0)]) if crop.box else None
                yield given or find_crops(block, scored, name)
    for block, scored in [] if asked else sets:
        found = crops_in([(block, scored, name) for name in scored.pictures])
        yield max(found, key=lambda each: each.crops[0].difference)
