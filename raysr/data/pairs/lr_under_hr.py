"""Finds LR images that lie among the HR images, where they would be trained on or scored as HR."""

import math
import posixpath
import re
from collections import Counter, defaultdict
from pathlib import Path, PurePosixPath

from raysr.data.images.listing import ImageFile
from raysr.data.images.pair_names import ENDING, LR_FOLDER
from raysr.data.images.problems import FIND_LR_ADVICE
from raysr.data.imageset import ImageSet
from raysr.errors import InputError

_SCALE = re.compile(r"x(\d+)|(?<![\dx])(\d)x(?!\d)", re.IGNORECASE)
_FACTORS = (2, 3, 4, 8)


def in_lr_folder(file: ImageFile) -> bool:
    """Whether a subfolder on the way to the file has a name such as `LR_bicubic`."""
    return LR_FOLDER.search(file.name) is not None


def possible_pairs(files: list[ImageFile], scale: int) -> list[tuple[Path, Path]]:
    """The folder of the HR images among these, with each LR subfolder that has as many and fits the scale."""
    small = [file.name for file in files if in_lr_folder(file)]
    large = [file.name for file in files if not in_lr_folder(file)]
    if not (small and large) or len({file.folder for file in files}) > 1:
        return []
    root = files[0].folder
    hr = root / posixpath.commonpath([posixpath.dirname(name) for name in large])
    counts = Counter(str(parent) for name in small for parent in PurePosixPath(name).parents)
    return [
        (hr, root / folder)
        for folder, count in sorted(counts.items())
        if count == len(large) and LR_FOLDER.search(f"{folder}/") and _named_scales(folder) <= {scale}
    ]


def _named_scales(folder: str) -> set[int]:
    return {int(after or before) for after, before in _SCALE.findall(folder)}


def refuse_lr_images(images: ImageSet) -> None:
    """Goes by the names of subfolders, and by images that are a shrunk copy in both name and size."""
    sizes = images.sizes_by_file
    named = {file for file in sizes if in_lr_folder(file)}
    suspects = _shrunk_copies(sizes) | (named if len(named) < len(sizes) else set())
    if suspects:
        example = min(suspects, key=lambda file: file.name)
        raise InputError(
            f"{len(suspects):,} of the {len(sizes):,} images in {example.folder} look like LR images, such "
            f"as {example.name}, and would be used as HR. Name a folder of HR images alone, with any LR "
            f"folder as `lr` (--lr in `raysr eval`). If all are HR, {FIND_LR_ADVICE}."
        )


def _shrunk_copies(sizes: dict[ImageFile, list[int]]) -> set[ImageFile]:
    namesakes = defaultdict(list)
    for file in sizes:
        if min(sizes[file]):  # an unreadable one has no size
            namesakes[file.folder, ENDING.sub("", file.stem.rpartition("/")[2])].append(file)
    copies: set[ImageFile] = set()
    for files in (files for files in namesakes.values() if len(files) > 1):
        height, width = max(sizes[file] for file in files)
        # MATLAB's `imresize` rounds a size up, and most others down.
        shrunk = [
            [rounded(height / factor), rounded(width / factor)]
            for factor in _FACTORS
            for rounded in (math.floor, math.ceil)
        ]
        copies.update(file for file in files if sizes[file] in shrunk)
    if not copies:
        return copies
    # Numbered files can match by chance, but not half of a subfolder.
    matching, everything = Counter(map(_subfolder, copies)), Counter(map(_subfolder, sizes))
    return {file for file in copies if 2 * matching[_subfolder(file)] >= everything[_subfolder(file)]}


def _subfolder(file: ImageFile) -> tuple[Path, str]:
    return file.folder, file.name.rpartition("/")[0]
