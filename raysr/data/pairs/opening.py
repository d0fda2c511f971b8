"""Opens HR images with their LR partners, or makes those, and checks that each pair fits."""

import functools

from raysr.data.images.listing import ImageFile
from raysr.data.images.problems import report_problems
from raysr.data.images.resize import shrink_pixels
from raysr.data.imageset import ImageSet
from raysr.data.pairs.config import PairsConfig
from raysr.data.pairs.matching import match_files

# HR images may always exceed scale x LR by this many pixels, and by up to scale - 1.
_TRIMMABLE = 3


def open_pairs(config: PairsConfig, *, scale: int, channels: int, min_size: int) -> tuple[ImageSet, ImageSet]:
    """HR and LR images in matching order. Each HR image covers scale x LR, which is at least `min_size`."""
    if config.lr is None:
        large = open_hr(config, scale=scale, channels=channels, min_size=min_size)
        return large, large.derive(f"bicubic 1/{scale}", functools.partial(shrink_pixels, scale=scale))

    matches = match_files(config, scale)
    large, small = ImageSet(matches.hr, channels=channels), ImageSet(matches.lr, channels=channels)
    unusable = _unusable(large, min_size) | _unusable(small, 1)
    problems = matches.problems | {file.path: reason for file, reason in unusable.items()}

    sizes = dict(zip(large.files + small.files, large.sizes.tolist() + small.sizes.tolist(), strict=True))
    images, partners = [], []
    for image, partner in zip(matches.images, matches.partners, strict=True):
        if image in unusable or partner in unusable:
            continue
        if problem := _size_problem(sizes[image], sizes[partner], scale, min_size):
            problems[partner.path] = problem
        else:
            images.append(image)
            partners.append(partner)
    report_problems(problems, usable=len(images), skip_bad=config.skip_bad)
    return _selected(large, images), _selected(small, partners)


def open_hr(config: PairsConfig, *, scale: int, channels: int, min_size: int) -> ImageSet:
    """The images of a set without `lr`, each at least `min_size` a side."""
    matches = match_files(config, scale)
    large = ImageSet(matches.hr, channels=channels)
    unusable = _unusable(large, min_size)
    usable = [file for file in matches.images if file not in unusable]
    problems = matches.problems | {file.path: reason for file, reason in unusable.items()}
    report_problems(problems, usable=len(usable), skip_bad=config.skip_bad)
    return _selected(large, usable)


def _unusable(images: ImageSet, min_size: int) -> dict[ImageFile, str]:
    return {images.files[index]: reason for index, reason in images.problems(min_size).items()}


def _selected(images: ImageSet, files: list[ImageFile]) -> ImageSet:
    indices = {file: index for index, file in enumerate(images.files)}
    return images.select([indices[file] for file in files])


def _size_problem(large: list[int], small: list[int], scale: int, min_size: int) -> str | None:
    (height, width), (small_height, small_width) = large, small
    excess = (height - scale * small_height, width - scale * small_width)
    if min(excess) < 0 or max(excess) > max(scale - 1, _TRIMMABLE):
        return (
            f"is {small_width}x{small_height}, but at scale {scale} its {width}x{height} HR partner "
            f"needs {width // scale}x{height // scale}"
        )
    if scale * min(small) < min_size:
        needed = min_size // scale
        return f"is {small_width}x{small_height}, smaller than the {needed}x{needed} needed"
    return None
