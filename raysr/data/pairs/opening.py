"""Open HR images with their LR partners, or make those, and check that each pair fits."""

import functools
from collections.abc import Sequence

from raysr.data.images.listing import ImageFile
from raysr.data.images.problems import report_problems
from raysr.data.images.resize import shrink_pixels
from raysr.data.imageset import ImageSet
from raysr.data.pairs.matching import match_files

# HR images may always exceed scale x LR by this many pixels, and by up to scale - 1.
_TRIMMABLE = 3

Locations = str | Sequence[str]


def open_hr(
    hr: Locations, *, channels: int, min_size: int, skip_bad: bool, list_file: str | None = None
) -> ImageSet:
    """The HR images alone, each at least `min_size` a side."""
    matches = match_files(_several(hr), [], scale=1, lr_names=None, list_file=list_file)
    large = ImageSet(matches.hr, channels=channels)
    faults = _faults(large, min_size)
    usable = [file for file in matches.images if file not in faults]
    problems = matches.problems | {file.path: reason for file, reason in faults.items()}
    report_problems(problems, usable=len(usable), skip_bad=skip_bad)
    return _selected(large, usable)


def open_pairs(
    hr: Locations,
    lr: Locations | None,
    *,
    scale: int,
    channels: int,
    min_size: int,
    skip_bad: bool,
    lr_names: str | None = None,
    list_file: str | None = None,
) -> tuple[ImageSet, ImageSet]:
    """HR and LR images in matching order. Each HR image covers scale x LR, which is at least `min_size`."""
    if lr is None:
        large = open_hr(hr, channels=channels, min_size=min_size, skip_bad=skip_bad, list_file=list_file)
        return large, large.derive(f"bicubic 1/{scale}", functools.partial(shrink_pixels, scale=scale))

    matches = match_files(_several(hr), _several(lr), scale=scale, lr_names=lr_names, list_file=list_file)
    large, small = ImageSet(matches.hr, channels=channels), ImageSet(matches.lr, channels=channels)
    faults = _faults(large, min_size) | _faults(small, 1)
    problems = matches.problems | {file.path: reason for file, reason in faults.items()}

    sizes = dict(zip(large.files + small.files, large.sizes.tolist() + small.sizes.tolist(), strict=True))
    images, partners = [], []
    for image, partner in zip(matches.images, matches.partners, strict=True):
        if image in faults or partner in faults:
            continue
        if misfit := _misfit(sizes[image], sizes[partner], scale, min_size):
            problems[partner.path] = misfit
        else:
            images.append(image)
            partners.append(partner)
    report_problems(problems, usable=len(images), skip_bad=skip_bad)
    return _selected(large, images), _selected(small, partners)


def _several(locations: Locations) -> Sequence[str]:
    return [locations] if isinstance(locations, str) else locations


def _faults(images: ImageSet, min_size: int) -> dict[ImageFile, str]:
    return {images.files[index]: reason for index, reason in images.problems(min_size).items()}


def _selected(images: ImageSet, files: list[ImageFile]) -> ImageSet:
    indices = {file: index for index, file in enumerate(images.files)}
    return images.select([indices[file] for file in files])


def _misfit(large: list[int], small: list[int], scale: int, min_size: int) -> str | None:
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
