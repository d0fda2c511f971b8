"""Finds the LR partner of each HR image, which then shares its fate."""

import logging
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

from raysr.data.images.pair_names import ENDING, LR_FOLDER, fits_scale, without_side
from raysr.data.prepare.items import Item
from raysr.data.prepare.rules import UNPAIRED
from raysr.errors import InputError

log = logging.getLogger(__name__)


def pair_up(items: Sequence[Item]) -> tuple[list[Item], int | None]:
    """The items that are no LR images, and the scale if they are pairs.

    Without `--lr`, they are pairs if most of them have a partner in a folder with a name such as `LR`.
    """
    told = any(item.entry.is_lr for item in items)
    named = {item for item in items if LR_FOLDER.search(item.entry.name)}
    small = [item for item in items if (item.entry.is_lr if told else item in named)]
    large = [item for item in items if not item.entry.is_lr and item not in named]
    partners = _partners(large, small) if small and large else {}
    if not told and 2 * len(partners) <= len(large):
        if partners:
            log.warning(
                f"Only {len(partners):,} of {len(large):,} images have an LR partner, so none are taken as "
                "pairs. To prepare those that do, name their partners' folder with --lr."
            )
        return list(items), None
    scale = _scale(partners, large, small)
    for item in large:
        _pair(item, partners.get(item, []), scale)
    claimed = {*large, *(item.lr for item in large)}
    for item in items:
        if item not in claimed and item.is_kept:
            item.leave_out(UNPAIRED, "is no HR image's partner")
    return large, scale


def _partners(large: list[Item], small: list[Item]) -> dict[Item, list[Item]]:
    """By name, without the folders and the endings that only tell the sides apart."""
    exact, loose = defaultdict(list), defaultdict(list)
    for item, stem in zip(large, _stems(large), strict=True):
        exact[item.entry.group, stem].append(item)
        loose[item.entry.group, ENDING.sub("", stem)].append(item)
    partners = defaultdict(list)
    for item, stem in zip(small, _stems(small), strict=True):
        short = item.entry.group, ENDING.sub("", stem)
        owners = exact.get((item.entry.group, stem)) or exact.get(short) or loose.get(short, [])
        if len(owners) > 1:
            raise InputError(
                f"{item.entry.source} could be the partner of {owners[0].entry.source} or of "
                f"{owners[1].entry.source}. Rename one, or name each HR folder as a source with its own --lr."
            )
        for owner in owners:
            partners[owner].append(item)
    return partners


def _stems(items: list[Item]) -> list[str]:
    return [unicodedata.normalize("NFC", without_side(item.entry.stem)) for item in items]


def _scale(partners: dict[Item, list[Item]], large: list[Item], small: list[Item]) -> int:
    """The one that most pairs have."""
    for item, found in partners.items():
        if len(found) > 1:
            raise InputError(
                f"{item.entry.source} has several LR partners, such as {found[0].entry.source} and "
                f"{found[1].entry.source}. Name one folder of them with --lr."
            )
    scales = Counter(
        round(item.measures.side / lr.measures.side)
        for item, (lr,) in partners.items()
        if item.is_kept and lr.is_kept
    )
    if not scales:
        example = f", such as {small[0].entry.name} for {large[0].entry.name}" if large else ""
        raise InputError(
            f"no image has a readable LR partner{example}. Partners need the same name and subfolder, but "
            "for an ending such as x4."
        )
    if not (scale := scales.most_common(1)[0][0]):
        raise InputError("the LR images are larger than their partners. Exchange the two folders.")
    return scale


def _pair(item: Item, found: list[Item], scale: int) -> None:
    if not item.is_kept:
        return
    if not found or not found[0].is_kept:
        item.leave_out(UNPAIRED, "has no readable LR partner")
        return
    item.lr = lr = found[0]
    sizes = [(each.measures.width, each.measures.height) for each in (item, lr)]
    if not fits_scale(sizes[0], sizes[1], scale):
        shown = " and ".join(f"{width}x{height}" for width, height in sizes)
        item.leave_out(UNPAIRED, f"it and its partner are {shown}, which is not the others' scale of {scale}")
