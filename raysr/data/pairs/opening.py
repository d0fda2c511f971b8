"""Opens HR images with their LR partners, or makes those, and checks that each pair fits."""

import functools
from collections.abc import Sequence

from raysr.data.images.listing import ImageFile
from raysr.data.images.problems import Problem, report_problems
from raysr.data.images.resize import shrink_pixels
from raysr.data.imageset import ImageSet
from raysr.data.pairs.config import PairsConfig, TrainPairsConfig
from raysr.data.pairs.lr_copies import warn_about_lr_copies
from raysr.data.pairs.matching import match_files

# HR images may always exceed scale x LR by this many pixels, and by up to scale - 1.
_TRIMMABLE = 3


def open_pairs(
    config: PairsConfig, *, scale: int, channels: int, min_size: int, held_out: Sequence[str] = ()
) -> tuple[ImageSet, ImageSet]:
    """HR and LR images in matching order. Each HR image covers scale x LR, which is at least `min_size`."""
    if config.lr is None:
        large = open_hr(config, scale=scale, channels=channels, min_size=min_size, held_out=held_out)
        return large, large.derive(f"bicubic 1/{scale}", functools.partial(shrink_pixels, scale=scale))

    matches = match_files(config, scale, held_out)
    large, small = ImageSet(matches.hr, channels=channels), ImageSet(matches.lr, channels=channels)
    sizes = _sizes(large) | _sizes(small)
    sides = [scale * min(sizes[partner]) for partner in matches.partners]
    advice = _advice_for_small_images(config, sides, scale)
    unusable = _unusable(large, min_size, advice) | _unusable(small, 1, advice)
    problems = dict(matches.problems)
    images, partners = [], []
    for image, partner in zip(matches.images, matches.partners, strict=True):
        if image in unusable or partner in unusable:
            problems |= {file.path: unusable[file] for file in (image, partner) if file in unusable}
        elif problem := _size_problem(sizes[image], sizes[partner], scale, min_size, advice):
            problems[partner.path] = problem
        else:
            images.append(image)
            partners.append(partner)
    report_problems(problems, usable=len(images), skip_bad=config.skip_bad)
    return _selected(large, images), _selected(small, partners)


def open_hr(
    config: PairsConfig,
    *,
    scale: int,
    channels: int,
    min_size: int,
    enlarged: int = 1,
    held_out: Sequence[str] = (),
) -> ImageSet:
    """The images of a set without `lr`, each at least `min_size` a side. A patch is `enlarged` x that."""
    matches = match_files(config, scale, held_out)
    large = ImageSet(matches.hr, channels=channels)
    if config.list is None:
        warn_about_lr_copies(_sizes(large))
    advice = _advice_for_small_images(config, (enlarged * large.sizes.min(axis=1)).tolist(), scale)
    unusable = _unusable(large, min_size, advice)
    usable = [file for file in matches.images if file not in unusable]
    problems = matches.problems | {file.path: reason for file, reason in unusable.items()}
    report_problems(problems, usable=len(usable), skip_bad=config.skip_bad)
    return _selected(large, usable)


def _advice_for_small_images(config: PairsConfig, sides: list[int], scale: int) -> str:
    """`sides` has each image's shorter side in HR pixels, and 0 for an unreadable one."""
    if not isinstance(config, TrainPairsConfig):
        return "Scoring needs this much, for its border and for SSIM's window."
    fitting = min((side - side % scale for side in sides if side >= scale), default=config.patch)
    lower = f" Lower it to {fitting} to use them." if fitting < config.patch else ""
    return f"Each image must hold the training crop, and `patch` is {config.patch}.{lower}"


def _sizes(images: ImageSet) -> dict[ImageFile, list[int]]:
    return dict(zip(images.files, images.sizes.tolist(), strict=True))


def _unusable(images: ImageSet, min_size: int, advice: str) -> dict[ImageFile, Problem | str]:
    return {images.files[index]: reason for index, reason in images.problems(min_size, advice).items()}


def _selected(images: ImageSet, files: list[ImageFile]) -> ImageSet:
    indices = {file: index for index, file in enumerate(images.files)}
    return images.select([indices[file] for file in files])


def _size_problem(
    large: list[int], small: list[int], scale: int, min_size: int, advice: str
) -> Problem | None:
    (height, width), (small_height, small_width) = large, small
    excess = (height - scale * small_height, width - scale * small_width)
    if min(excess) < 0 or max(excess) > max(scale - 1, _TRIMMABLE):
        reason = (
            f"is {small_width}x{small_height}, but at scale {scale} its {width}x{height} HR partner "
            f"needs {width // scale}x{height // scale}"
        )
        return Problem(reason, f"Check that the LR images were made for the scale {scale}.")
    if scale * min(small) < min_size:
        needed = min_size // scale
        return Problem(f"is {small_width}x{small_height}, smaller than the {needed}x{needed} needed", advice)
    return None
