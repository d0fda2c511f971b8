"""The page of `raysr compare`: one offline file with the table, each image's scores and the pictures."""

import base64
import hashlib
import io
import logging
from typing import Any

import numpy as np
from PIL import Image

from raysr.data.images.codec import encode_png
from raysr.models.compare import Block, ModelComparison
from raysr.models.score import ScoredSet
from raysr.system.cores import usable_cores
from raysr.system.long_tasks import with_progress
from raysr.system.threads import in_threads
from raysr.views.comparison.cells import grids_of, image_cells, legend_of, notes_on, one_line
from raysr.views.comparison.crops import ImageCrops, contenders, crops_in
from raysr.views.comparison.differences import Box, window_around
from raysr.views.html import TEMPLATES, data_uri, render

log = logging.getLogger(__name__)

MOST_PIXELS = 32_000_000
"""In all the pictures together. Photographs then take about 50 MB."""
SMALLEST_WINDOW = 160 * 160
_LARGEST_WINDOW = 4096 * 4096
_WEBP_LIMIT = 16383
_OVERVIEW_SIDE = 200
_MOST_THREADS = 8


def as_page(comparison: ModelComparison) -> str:
    is_pictured = any(scored.pictures for block in comparison.blocks for scored in block.sets)
    notes = legend_of(comparison) + notes_on(comparison)
    notes += [
        "Pictures and single images' scores are those of each row's first seed."
    ] * comparison.of_settings
    return render(
        "comparison.html",
        names=list(dict.fromkeys(name for block in comparison.blocks for name in _names(block))),
        grids=grids_of(comparison),
        notes=list(map(one_line, notes)),
        **(_viewer(comparison) if is_pictured else _sheets(comparison)),
    )


def _names(block: Block) -> list[str]:
    return [one_line(row.name) for row in block.rows]


def _title(comparison: ModelComparison, block: Block, scored: ScoredSet) -> str:
    return one_line(scored.name) + (f" at x{block.scale}" if len(comparison.blocks) > 1 else "")


def _sheets(comparison: ModelComparison) -> dict[str, Any]:
    """For models that do not upscale: the pictures of their validation, side by side for each set."""
    sheets = {
        _title(comparison, block, scored): [
            (name, data_uri(encode_png(picture), "png"))
            for name, pictures in zip(_names(block), scored.sheets, strict=False)
            for picture in pictures
        ]
        for block in comparison.blocks
        for scored in block.sets
    }
    return {"sheets": sheets, "script": "", "script_hash": ""}


def _viewer(comparison: ModelComparison) -> dict[str, Any]:
    sets = [(block, scored) for block in comparison.blocks for scored in block.sets]
    images = [(block, scored, name) for block, scored in sets for name in scored.pictures]
    found = crops_in(images)
    found.sort(key=lambda each: -each.crops[0].difference)
    layers = max(len(block.rows) for block in comparison.blocks) + 1
    shown = found[: max(1, MOST_PIXELS // (layers * SMALLEST_WINDOW))]
    if len(shown) < len(found):
        log.warning(
            "The page has pictures of only the %d images in which the models differ most.", len(shown)
        )
    sizes = [each.scored.pictures[each.name].outputs[0].shape[:2] for each in shown]
    limit = _window_pixels(sizes, MOST_PIXELS // layers)
    threads = min(usable_cores(), _MOST_THREADS)
    with in_threads(
        lambda each: _view(comparison, each, limit), shown, threads=threads, ahead=threads
    ) as made:
        views = list(with_progress(made, "Encoding pictures", len(shown)))
    numbers = {(id(each.scored), each.name): number for number, each in enumerate(shown)}
    differences = {(id(each.scored), each.name): each.crops[0].difference for each in found}
    script = (TEMPLATES / "comparison.js").read_text(encoding="utf-8")
    return {
        "sets": [
            {"name": _title(comparison, *each), **_image_table(*each, numbers, differences)} for each in sets
        ],
        "views": views,
        "data": {"pair": _first_pair(shown[0].block), "images": [view["data"] for view in views]},
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }


def _first_pair(block: Block) -> list[int]:
    """The wipe's first two pictures. The one after the models' is the ground truth, or else the input."""
    first, *others = contenders(block)
    return [first, others[-1] if others else len(block.rows)]


def _window_pixels(sizes: list[tuple[int, ...]], budget: int) -> int:
    """The most pixels of one image, so that all fit the budget. What small ones leave goes to the large."""
    areas = sorted(height * width for height, width in sizes)
    for done, area in enumerate(areas):
        if area > (share := budget // (len(areas) - done)):
            return min(share, _LARGEST_WINDOW)
        budget -= area
    return _LARGEST_WINDOW


def _view(comparison: ModelComparison, found: ImageCrops, limit: int) -> dict[str, Any]:
    pictures, scale = found.scored.pictures[found.name], found.block.scale
    assert scale is not None
    height, width, _ = pictures.outputs[0].shape
    window = window_around(found.crops[0].box, width, height, limit)
    # The input is stored at its own size, so the window must lie on its pixels.
    left, top = window.left // scale, window.top // scale
    small = Box(
        left,
        top,
        -(-(window.left + window.width) // scale) - left,
        -(-(window.top + window.height) // scale) - top,
    )
    window = Box(*(value * scale for value in small))
    truths = [] if pictures.hr is None else [pictures.hr]
    cut = [*(window.cut(picture) for picture in (*pictures.outputs, *truths)), small.cut(pictures.lr)]
    whole = _as_image((*truths, pictures.outputs[0])[0])
    thumbnail = _jpeg(_as_image(found.crops[0].box.cut((*truths, pictures.outputs[0])[0])))
    whole.thumbnail((_OVERVIEW_SIDE, _OVERVIEW_SIDE))
    return {
        "thumbnail": thumbnail,
        "pictures": [_jpeg(whole), *map(_lossless, cut)],
        "data": {
            "name": one_line(found.name),
            "set": _title(comparison, found.block, found.scored),
            "models": _names(found.block),
            "size": [width, height],
            "window": window,
            "crops": [crop.box for crop in found.crops if window.holds(crop.box)],
            "references": ["ground truth"] * len(truths) + ["input"],
            "scores": list(image_cells(found.block, found.scored, found.name).items()),
        },
    }


def _image_table(
    block: Block,
    scored: ScoredSet,
    numbers: dict[tuple[int, str], int],
    differences: dict[tuple[int, str], float],
) -> dict[str, Any]:
    left_out = scored.reports[0].get("left_out", ())
    rows = [
        {
            "name": one_line(name) + (" (left out of the means)" if name in left_out else ""),
            "view": numbers.get((id(scored), name)),
            "difference": differences[id(scored), name],
            "cells": [cell for cells in image_cells(block, scored, name).values() for cell in cells],
        }
        for name in scored.pictures
    ]
    return {"names": _names(block), "directions": scored.directions, "rows": rows}


def _as_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(np.ascontiguousarray(pixels if pixels.shape[2] == 3 else pixels[..., 0]))


def _jpeg(image: Image.Image) -> str:
    image.save(content := io.BytesIO(), "JPEG", quality=80)
    return data_uri(content.getvalue(), "jpeg")


def _lossless(pixels: np.ndarray) -> str:
    """A lossy format would add the very artefacts that the reader looks for."""
    kind = "webp" if max(pixels.shape) <= _WEBP_LIMIT else "png"
    _as_image(pixels).save(content := io.BytesIO(), kind, lossless=True, method=0, quality=20)
    return data_uri(content.getvalue(), kind)
