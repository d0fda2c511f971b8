"""What names and sizes say about LR and HR images."""

import re
from collections.abc import Sequence

LR_FOLDER = re.compile(r"(?<![a-z])(l[rq](x\d)?|lrbi[a-z]*|low[-_ ]?res[a-z]*)(?![a-z]).*/", re.IGNORECASE)
"""Found in a path that has a folder such as `LR_bicubic`."""
ENDING = re.compile(r"([-_ ]?x\d[a-z]?|[-_ ](hr|gt|lr|lq|lrbi))+$", re.IGNORECASE)
"""The endings of `0001x4`, `0001x4m`, `baby_LRBI_x4` and `img_001_SRF_4_HR`."""

_TRIMMABLE = 3
_HR_OR_SCALE = re.compile(
    r"(?<![a-z])(h[rq]|gt(mod\d+)?|high[-_ ]?res[a-z]*)(?![a-z])|^(x\d|\dx)$", re.IGNORECASE
)


def without_side(path: str) -> str:
    """A path without the folders that name a side or a scale: `a/b.png` for `a/LR_bicubic/X4/b.png`."""
    *folders, name = path.split("/")
    others = [each for each in folders if not (LR_FOLDER.search(f"{each}/") or _HR_OR_SCALE.search(each))]
    return "/".join([*others, name])


def usual_endings(scale: int) -> list[str]:
    """What an LR file's name may add to its HR partner's, without `lr_names`."""
    return ["", *(f"{mark}{scale}" for mark in ("x", "_x", "X", "_X"))]


def fits_scale(large: Sequence[int], small: Sequence[int], scale: int) -> bool:
    """Whether images of these sizes are a pair. A few pixels that HR has over are trimmed."""
    return all(
        0 <= hr - scale * lr <= max(scale - 1, _TRIMMABLE) for hr, lr in zip(large, small, strict=True)
    )
