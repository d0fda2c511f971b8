"""The figure of `raysr compare`: the whole image with a box, and each model's crop, name and score."""

import io
import logging
import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from raysr.errors import InputError
from raysr.models.compare import Block, ModelComparison
from raysr.models.score import ScoredSet
from raysr.views.comparison.cells import Entry, image_cells, one_line, score_cells, units_of
from raysr.views.comparison.crops import AskedCrop, ImageCrops, crops_to_show
from raysr.views.comparison.differences import Box
from raysr.views.marks import MARKS, legend

log = logging.getLogger(__name__)

# In inches. The width is that of a paper's two columns.
_WIDTH, _GAP, _LINE = 7.0, 0.04, 0.105
_WHOLE_WIDTH, _LARGEST_TILE = 2.0, 1.6
_MOST_ACROSS = 5
_LETTERS_PER_INCH = 18
_MOST_SCORES = 3
_DPI = 300
_STYLE: Any = {
    "text.parse_math": False,  # a `$` in a name is text
    "font.family": "DejaVu Sans",
    "font.size": 6,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}


class _Tile(NamedTuple):
    pixels: np.ndarray
    """HWC, in 8 bits."""
    name: str
    scores: str


class _Band(NamedTuple):
    """One crop by all the models, beside the whole image. Without one, one set's sheets."""

    tiles: list[_Tile]
    whole: _Tile | None = None
    box: Box | None = None


class _Placed(NamedTuple):
    tile: _Tile
    left: float
    top: float
    width: float
    height: float
    caption: list[str]
    box: Box | None = None

    @property
    def bottom(self) -> float:
        return self.top + self.height + _GAP + _LINE * len(self.caption) + _GAP


def as_figure(comparison: ModelComparison, asked: Sequence[AskedCrop], kind: str) -> bytes:
    """`kind` is `png` or `pdf`. A PDF holds each crop's very pixels, and its text as text."""
    sets = [(block, scored) for block in comparison.blocks for scored in block.sets]
    if any(scored.pictures for _, scored in sets):
        bands = [_crop_band(each) for each in crops_to_show(comparison, asked)]
    else:
        bands = [band for each in sets if (band := _sheet_band(*each)).tiles]
    if not bands:
        raise InputError("these models make no pictures, so there is no figure. Leave out its --out.")
    placed: list[_Placed] = []
    for band in bands:
        placed += _lay_out(band, max((each.bottom + _GAP for each in placed), default=_GAP))
    notes = [legend(report.get("exposure") for _, scored in sets for report in scored.reports)]
    if any(band.whole for band in bands):
        notes.append(f"scores are of the whole {' or '.join(units_of(scored for _, scored in sets))}")
    notes += ["each setting is shown by its first seed"] * comparison.of_settings
    note = textwrap.wrap("; ".join(filter(None, notes)), int(_WIDTH * _LETTERS_PER_INCH))
    height = max(each.bottom for each in placed) + _LINE * len(note) + _GAP
    width = _WIDTH + 2 * _GAP
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        figure = Figure(figsize=(width, height))
        for each in placed:
            left, bottom = (_GAP + each.left) / width, 1 - (each.top + each.height) / height
            _draw(figure.add_axes((left, bottom, each.width / width, each.height / height)), each, kind)
        figure.text(_GAP / width, _GAP / height, "\n".join(note), color="0.35", va="bottom")
        metadata = {"CreationDate": None} if kind == "pdf" else None
        figure.savefig(content := io.BytesIO(), format=kind, dpi=_DPI, metadata=metadata)
    for message in dict.fromkeys(str(each.message) for each in warned):
        log.warning(f"In the figure: {message}" + " --label gives a row another name." * ("Glyph" in message))
    return content.getvalue()


def _crop_band(found: ImageCrops) -> _Band:
    block, scored, name, (crop, *_) = found
    pictures, cells = scored.pictures[name], image_cells(block, scored, name)
    if pictures.hr is None:
        assert block.scale is not None
        truth, title = pictures.lr.repeat(block.scale, 0).repeat(block.scale, 1), "Input"
    else:
        truth, title = pictures.hr, "Ground truth"
    tiles = [_Tile(crop.box.cut(truth), title, " / ".join(list(cells)[:_MOST_SCORES]))]
    for index, (row, output) in enumerate(zip(block.rows, pictures.outputs, strict=True)):
        tiles.append(_Tile(crop.box.cut(output), row.name, _listed([each[index] for each in cells.values()])))
    return _Band(tiles, _Tile(truth, f"{scored.name}: {name} (x{block.scale})", ""), crop.box)


def _sheet_band(block: Block, scored: ScoredSet) -> _Band:
    """For models that do not upscale: the first picture of each one's validation."""
    tiles = []
    for row, report, sheets in zip(block.rows, scored.reports, scored.sheets, strict=False):
        mark = MARKS[report.get("exposure")]
        scores = [
            f"{metric} {score_cells([report[metric]], way)[0].text}{mark}"
            for metric, way in list(scored.directions.items())[:_MOST_SCORES]
        ]
        for sheet in sheets[:1]:
            pixels = sheet.float().nan_to_num().clamp(0, 1).mul(255).round().byte().permute(1, 2, 0)
            tiles.append(_Tile(pixels.cpu().numpy(), f"{scored.name}: {row.name}", ", ".join(scores)))
    return _Band(tiles)


def _listed(cells: Sequence[Entry]) -> str:
    return " / ".join(cell.text + cell.mark for cell in cells[:_MOST_SCORES])


def _lay_out(band: _Band, top: float) -> list[_Placed]:
    """The tiles fill rows of equal length, to the right of the whole image."""
    start = _WHOLE_WIDTH + 2 * _GAP if band.whole else 0
    across = math.ceil(len(band.tiles) / math.ceil(len(band.tiles) / (_MOST_ACROSS if band.whole else 3)))
    width = (_WIDTH - start + _GAP) / across - _GAP
    width = min(width, _LARGEST_TILE) if band.whole else width
    placed: list[_Placed] = []
    for first in range(0, len(band.tiles), across):
        below = max((each.bottom for each in placed), default=top)
        for column, tile in enumerate(band.tiles[first : first + across]):
            placed.append(_fit(tile, start + column * (width + _GAP), below, width, 2 * width))
    if band.whole:
        room = max(placed[-1].top + placed[-1].height - top, _LARGEST_TILE)
        placed.append(_fit(band.whole, 0, top, _WHOLE_WIDTH, room)._replace(box=band.box))
    return placed


def _fit(tile: _Tile, left: float, top: float, width: float, most_height: float) -> _Placed:
    rows, columns, _ = tile.pixels.shape
    pixel = min(width / columns, most_height / rows)
    letters = int(width * _LETTERS_PER_INCH * 1.15)
    parts = [
        part for text in (tile.name, tile.scores) for part in (text.split(", ") if text[letters:] else [text])
    ]
    caption = [line for part in parts for line in textwrap.wrap(one_line(part), letters)]
    return _Placed(tile, left + (width - columns * pixel) / 2, top, columns * pixel, rows * pixel, caption)


def _draw(axes: Axes, placed: _Placed, kind: str) -> None:
    pixels = np.broadcast_to(placed.tile.pixels, (*placed.tile.pixels.shape[:2], 3))
    # Smoothing an enlarged crop would hide what the reader looks for.
    is_shrunk = pixels.shape[1] > placed.width * _DPI
    axes.imshow(pixels, interpolation="antialiased" if is_shrunk else "none" if kind == "pdf" else "nearest")
    axes.set_axis_off()
    if box := placed.box:
        corner = (box.left - 0.5, box.top - 0.5)
        for color, thickness in (("white", 1.8), ("red", 1)):  # red alone is lost on a red image
            style: Any = {"fill": False, "color": color, "linewidth": thickness, "clip_on": False}
            axes.add_patch(Rectangle(corner, box.width, box.height, **style))
    caption = "\n".join(placed.caption)
    axes.text(0.5, -_GAP / placed.height, caption, ha="center", va="top", transform=axes.transAxes)
