"""Notices LR images that lie among the HR images, where they would be trained on or scored as HR."""

import logging
import re
from collections import Counter, defaultdict
from pathlib import Path

from raysr.data.images.listing import ImageFile

logger = logging.getLogger(__name__)

_LR_FOLDER = re.compile(r"(?<![a-z])(lr|lq|lrbi[a-z]*|low[-_ ]?res[a-z]*)(?![a-z]).*/", re.IGNORECASE)
# The endings of `0001x4`, `0001x4m`, `baby_LRBI_x4` and `img_001_SRF_4_HR`.
_ENDING = re.compile(r"([-_ ]?x\d[a-z]?|[-_ ](hr|gt|lr|lq|lrbi))+$", re.IGNORECASE)
_FACTORS = (2, 3, 4, 8)


def in_lr_folder(file: ImageFile) -> bool:
    """Whether a subfolder on the way to the file has a name such as `LR_bicubic`."""
    return _LR_FOLDER.search(file.name) is not None


def warn_about_lr_copies(sizes: dict[ImageFile, list[int]]) -> None:
    """Goes by the names of subfolders, and by images that are a shrunk copy in both name and size."""
    named = {file for file in sizes if in_lr_folder(file)}
    suspects = _shrunk_copies(sizes) | (named if len(named) < len(sizes) else set())
    if suspects:
        example = min(suspects, key=lambda file: file.name)
        logger.warning(
            f"{len(suspects):,} of the {len(sizes):,} HR images in {example.folder} look like LR images, "
            f"such as {example.name}. They are used as HR. If they are LR, give their folder as `lr` "
            "(--lr in `raysr eval`), or move them out."
        )


def _shrunk_copies(sizes: dict[ImageFile, list[int]]) -> set[ImageFile]:
    namesakes = defaultdict(list)
    for file in sizes:
        namesakes[file.folder, _ENDING.sub("", file.stem.rpartition("/")[2])].append(file)
    copies: set[ImageFile] = set()
    for files in (files for files in namesakes.values() if len(files) > 1):
        height, width = max(sizes[file] for file in files)
        shrunk = [[height // factor, width // factor] for factor in _FACTORS]
        copies.update(file for file in files if sizes[file] in shrunk)
    if not copies:
        return copies
    # Numbered files can match by chance, but not half of a subfolder.
    matching, everything = Counter(map(_subfolder, copies)), Counter(map(_subfolder, sizes))
    return {file for file in copies if 2 * matching[_subfolder(file)] >= everything[_subfolder(file)]}


def _subfolder(file: ImageFile) -> tuple[Path, str]:
    return file.folder, file.name.rpartition("/")[0]
