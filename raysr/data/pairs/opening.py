"""Opens HR images with their LR partners, or makes those, and checks that each pair fits."""

import logging
from collections.abc import Sequence

from raysr.data.images.lmdb_folder import is_database
from raysr.data.images.pair_names import fits_scale
from raysr.data.images.problems import Problem, report_problems
from raysr.data.imageset import ImageSet
from raysr.data.pairs.config import PairsConfig, TrainPairsConfig
from raysr.data.pairs.lr_under_hr import possible_pairs, refuse_lr_images
from raysr.data.pairs.matching import Matches, match_files
from raysr.data.pairs.shared_folder import pair_by_endings

log = logging.getLogger(__name__)


def open_pairs(
    config: PairsConfig,
    *,
    scale: int,
    channels: int,
    min_size: int,
    held_out: Sequence[str] = (),
) -> tuple[ImageSet, ImageSet, str]:
    """HR and LR images in matching order, and the origin of the LR ones: `given` or `bicubic`.

    Each HR image covers scale x LR, which is at least `min_size`.
    An `hr` folder that plainly holds both sides is read as pairs.
    """
    matches = match_files(config, scale, held_out)
    if config.lr == config.hr and config.lr_names is None:
        matches = _pair_in_place(config, matches, scale) or matches
    elif config.lr is None:
        paired = _pair_up(config, matches, scale, held_out) or _pair_in_place(config, matches, scale)
        if paired is None:
            large = _checked_hr(config, matches, scale=scale, channels=channels, min_size=min_size)
            return large, large.shrunk(scale), "bicubic"
        matches = paired

    large, small = ImageSet(matches.hr, channels=channels), ImageSet(matches.lr, channels=channels)
    sizes = large.sizes_by_file | small.sizes_by_file
    sides = [scale * min(sizes[partner]) for partner in matches.partners]
    advice = _advice_for_small_images(config, sides, scale)
    unusable = large.problems(min_size, advice) | small.problems(1, advice)
    problems = dict(matches.problems)
    images, partners = [], []
    for image, partner in zip(matches.images, matches.partners, strict=True):
        if unusable and (faults := {image.path, partner.path} & unusable.keys()):
            problems |= {path: unusable[path] for path in faults}
        elif problem := _size_problem(sizes[image], sizes[partner], scale, min_size, advice):
            problems[partner.path] = problem
        else:
            images.append(image)
            partners.append(partner)
    report_problems(problems, usable=len(images), skip_bad=config.skip_bad)
    return large.select(images), small.select(partners), "given"


def _pair_up(config: PairsConfig, found: Matches, scale: int, held_out: Sequence[str]) -> Matches | None:
    """The pairs under `hr`, if exactly one LR subfolder has a partner for every other image."""
    if not config.find_lr or config.list is not None or is_database(found.images[0].folder):
        return None
    fitting = []
    for hr, lr in possible_pairs(found.images, scale):
        matches = match_files(config.model_copy(update={"hr": str(hr), "lr": str(lr)}), scale, held_out)
        if not matches.problems:
            fitting.append((hr, lr, matches))
    if len(fitting) != 1:
        return None
    hr, lr, matches = fitting[0]
    log.info(f"Pairing the HR images of {hr} with the LR images of {lr}.")
    return matches


def _pair_in_place(config: PairsConfig, found: Matches, scale: int) -> Matches | None:
    """The pairs under `hr` whose files lie side by side."""
    return pair_by_endings(found.hr, scale) if config.find_lr and config.list is None else None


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
    return _checked_hr(config, matches, scale=scale, channels=channels, min_size=min_size, enlarged=enlarged)


def _checked_hr(
    config: PairsConfig, matches: Matches, *, scale: int, channels: int, min_size: int, enlarged: int = 1
) -> ImageSet:
    large = ImageSet(matches.hr, channels=channels)
    if config.find_lr and config.list is None:
        refuse_lr_images(large)
    advice = _advice_for_small_images(config, (enlarged * large.sizes.min(axis=1)).tolist(), scale)
    return large.select(matches.images).checked(
        min_size, advice, skip_bad=config.skip_bad, also=matches.problems
    )


def _advice_for_small_images(config: PairsConfig, sides: list[int], scale: int) -> str:
    """`sides` has each image's shorter side in HR pixels, and 0 for an unreadable one."""
    if not isinstance(config, TrainPairsConfig):
        return "Scoring needs this much, for its border and for SSIM's window."
    fitting = min((side - side % scale for side in sides if side >= scale), default=config.patch)
    lower = f" Lower it to {fitting} to use them." if fitting < config.patch else ""
    return f"Each image must hold the training crop, and `patch` is {config.patch}.{lower}"


def _size_problem(
    large: list[int], small: list[int], scale: int, min_size: int, advice: str
) -> Problem | None:
    (height, width), (small_height, small_width) = large, small
    if not fits_scale(large, small, scale):
        reason = (
            f"is {small_width}x{small_height}, but at scale {scale} its {width}x{height} HR partner "
            f"needs {width // scale}x{height // scale}"
        )
        return Problem(reason, f"Check that the LR images were made for the scale {scale}.")
    if scale * min(small) < min_size:
        needed = min_size // scale
        return Problem(f"is {small_width}x{small_height}, smaller than the {needed}x{needed} needed", advice)
    return None
