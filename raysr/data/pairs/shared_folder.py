"""Pairs HR and LR files that share a folder, as `img_001_SRF_4_HR.png` and `img_001_SRF_4_LR.png` do."""

import logging
import re
from collections import defaultdict
from pathlib import Path

from raysr.data.images.listing import ImageFile, Listing
from raysr.data.images.problems import Problem
from raysr.data.pairs.matching import Matches
from raysr.errors import some_of

log = logging.getLogger(__name__)

_SIDE = re.compile(
    r"(?P<base>.+)[-_ ](?:(?P<hr>hr|gt|hq)|lr|lq|lrbi)(?:[-_ ]?x(?P<scale>\d))?", re.IGNORECASE
)
_SCALE = re.compile(r"(?:srf[-_ ]?|(?<![a-z\d])x)(\d)$", re.IGNORECASE)
_ADVICE = "In this folder, each HR file such as `a_HR.png` needs one LR file such as `a_LR.png` beside it."

_Name = tuple[Path, str]
"""A file's folder, and its name without the side."""


def pair_by_endings(listings: list[Listing], scale: int) -> Matches | None:
    """None unless some HR file lies beside an LR file of its name.

    Files that are named for another scale are left out. So are others of the same name, such as
    `img_001_SRF_4_bicubic.png`, which are some method's outputs.
    """
    large: dict[_Name, list[ImageFile]] = defaultdict(list)
    small: dict[_Name, list[ImageFile]] = defaultdict(list)
    scales: dict[ImageFile, int] = {}
    others = []
    for file in dict.fromkeys(file for listing in listings for file in listing.files):
        if found := _SIDE.fullmatch(file.stem):
            (large if found["hr"] else small)[file.folder, found["base"]].append(file)
            named = _SCALE.search(found["base"])
            scales[file] = int(found["scale"] or (named[1] if named else scale))
        else:
            others.append(file)
    if not large.keys() & small.keys():
        return None
    # If no LR file is named for this scale, their sizes will show what is wrong.
    has_scale = any(scales[file] == scale for files in small.values() for file in files)
    images, partners = [], []
    problems: dict[Path, Problem | str] = {}
    for name in large | small:
        hr, lr = (
            [f for f in side.get(name, ()) if scales[f] == scale or not has_scale] for side in (large, small)
        )
        if len(hr) == len(lr) == 1:
            images += hr
            partners += lr
        else:
            reason = "has several partners or namesakes" if hr and lr else "has no partner"
            problems |= {file.path: Problem(reason, _ADVICE) for file in (*hr, *lr)}
    outputs = {file for file in others if (file.folder, re.sub(r"[-_ ][^-_ /]*$", "", file.stem)) in large}
    problems |= {file.path: Problem("has no partner", _ADVICE) for file in others if file not in outputs}
    left_out = f" Left out: {some_of(sorted(file.name for file in outputs))}." if outputs else ""
    log.info(f"Pairing the HR and LR files that share {listings[0].files[0].folder}.{left_out}")
    hr_listings, lr_listings = (
        _only(listings, images, f"HR x{scale}"),
        _only(listings, partners, f"LR x{scale}"),
    )
    return Matches(hr_listings, lr_listings, images, partners, problems)


def _only(listings: list[Listing], files: list[ImageFile], side: str) -> list[Listing]:
    kept = set(files)
    return [Listing(f"{each.label}, {side}", [f for f in each.files if f in kept]) for each in listings]
