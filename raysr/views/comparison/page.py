"""The page of `raysr compare`: one offline file with the table, each image's scores and the pictures."""

import base64
import hashlib
import io
import logging
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from raysr.data.images.codec import encode_png
from raysr.models.compare import ModelComparison
from raysr.models.score import Pictures, ScoredSet
from raysr.system.long_tasks import with_progress
from raysr.views.comparison.differences import Box, Crop, differing_crops, window_around
from raysr.views.comparison.table import Entry, columns_of, groups_of, notes_on, one_line, score_cells
from raysr.views.html import TEMPLATES, data_uri, render

log = logging.getLogger(__name__)

MOST_PIXELS = 32_000_000
"""In all the pictures together. Photographs then take about 45 MB."""
SMALLEST_WINDOW = 160 * 160
_LARGEST_WINDOW = 4096 * 4096
_WEBP_LIMIT = 16383
_OVERVIEW_SIDE = 200


class _Found(NamedTuple):
    """An image, and where its outputs differ."""

    scored: ScoredSet
    name: str
    pictures: Pictures
    crops: list[Crop]


def as_page(comparison: ModelComparison) -> str:
    columns, names = columns_of(comparison), [one_line(model.name) for model in comparison.models]
    return render(
        "comparison.html",
        names=names,
        columns=columns,
        groups=[(one_line(group), count) for group, count in groups_of(columns)],
        notes=list(map(one_line, notes_on(comparison))),
        **(_viewer(comparison, comparison.scale, names) if comparison.scale else _sheets(comparison, names)),
    )


def _sheets(comparison: ModelComparison, names: list[str]) -> dict[str, Any]:
    """For models that do not upscale: the pictures of their validation, side by side for each set."""
    sheets = {
        one_line(scored.name): [
            (name, data_uri(encode_png(picture), "png"))
            for name, pictures in zip(names, scored.sheets, strict=True)
            for picture in pictures
        ]
        for scored in comparison.sets
    }
    return {"sheets": sheets, "script": "", "script_hash": ""}


def _viewer(comparison: ModelComparison, scale: int, names: list[str]) -> dict[str, Any]:
    images = [(scored, name) for scored in comparison.sets for name in scored.pictures]
    found = [
        _find_crops(comparison, scale, *each) for each in with_progress(images, "Finding crops", len(images))
    ]
    found.sort(key=lambda each: -each.crops[0].difference)
    layers = len(comparison.models) + 1
    shown = found[: max(1, MOST_PIXELS // (layers * SMALLEST_WINDOW))]
    if len(shown) < len(found):
        log.warning(
            "The page has pictures of only the %d images in which the models differ most.", len(shown)
        )
    limit = _window_pixels([each.pictures.outputs[0].shape[:2] for each in shown], MOST_PIXELS // layers)
    views = [_view(scale, each, limit) for each in with_progress(shown, "Encoding pictures", len(shown))]
    numbers = {(each.scored.name, each.name): number for number, each in enumerate(shown)}
    differences = {(each.scored.name, each.name): each.crops[0].difference for each in found}
    script = (TEMPLATES / "comparison.js").read_text(encoding="utf-8")
    return {
        "sets": [_image_table(scored, numbers, differences) for scored in comparison.sets],
        "views": views,
        "data": {
            "models": names,
            "pair": _first_pair(comparison),
            "images": [view["data"] for view in views],
        },
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }


def _contenders(comparison: ModelComparison) -> list[int]:
    """Bicubic differs from any model more than two models do, so it counts only beside a single one."""
    trained = [index for index, model in enumerate(comparison.models) if model.file]
    return trained if len(trained) > 1 else list(range(len(comparison.models)))


def _first_pair(comparison: ModelComparison) -> list[int]:
    """The wipe's first two pictures. The one after the models' is the ground truth, or else the input."""
    first, *others = _contenders(comparison)
    return [first, others[-1] if others else len(comparison.models)]


def _find_crops(comparison: ModelComparison, scale: int, scored: ScoredSet, name: str) -> _Found:
    pictures = scored.pictures[name]
    compared = [pictures.outputs[index] for index in _contenders(comparison)]
    if len(compared) == 1:
        enlarged = pictures.lr.repeat(scale, 0).repeat(scale, 1)
        compared.append(enlarged if pictures.hr is None else pictures.hr)
    return _Found(scored, name, pictures, differing_crops(compared, 2 * scale))


def _window_pixels(sizes: list[tuple[int, ...]], budget: int) -> int:
    """The most pixels of one image, so that all fit the budget. What small ones leave goes to the large."""
    areas = sorted(height * width for height, width in sizes)
    for done, area in enumerate(areas):
        if area > (share := budget // (len(areas) - done)):
            return min(share, _LARGEST_WINDOW)
        budget -= area
    return _LARGEST_WINDOW


def _cells_by_metric(scored: ScoredSet, name: str) -> dict[str, list[Entry]]:
    return {
        metric.upper(): score_cells(
            [report["per_image"][name][metric] for report in scored.reports], direction
        )
        for metric, direction in scored.directions.items()
    }


def _view(scale: int, found: _Found, limit: int) -> dict[str, Any]:
    pictures = found.pictures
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
            "set": one_line(found.scored.name),
            "size": [width, height],
            "window": window,
            "crops": [crop.box for crop in found.crops if window.holds(crop.box)],
            "references": ["ground truth"] * len(truths) + ["input"],
            "scores": list(_cells_by_metric(found.scored, found.name).items()),
        },
    }


def _image_table(
    scored: ScoredSet, numbers: dict[tuple[str, str], int], differences: dict[tuple[str, str], float]
) -> dict[str, Any]:
    left_out = scored.reports[0].get("left_out", ())
    rows = [
        {
            "name": one_line(name) + (" (left out of the means)" if name in left_out else ""),
            "view": numbers.get((scored.name, name)),
            "difference": differences[scored.name, name],
            "cells": [cell for cells in _cells_by_metric(scored, name).values() for cell in cells],
        }
        for name in scored.pictures
    ]
    return {"name": one_line(scored.name), "directions": scored.directions, "rows": rows}


def _as_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(np.ascontiguousarray(pixels if pixels.shape[2] == 3 else pixels[..., 0]))


def _jpeg(image: Image.Image) -> str:
    image.save(content := io.BytesIO(), "JPEG", quality=80)
    return data_uri(content.getvalue(), "jpeg")


def _lossless(pixels: np.ndarray) -> str:
    """A lossy format would add the very artefacts that the reader looks for."""
    kind = "webp" if max(pixels.shape) <= _WEBP_LIMIT else "png"
    _as_image(pixels).save(content := io.BytesIO(), kind, lossless=True, method=1, quality=20)
    return data_uri(content.getvalue(), kind)
