"""What the tables of `raysr compare` say, in any format: their cells, and the notes below them."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from raysr.metrics.catalog import Direction
from raysr.models.compare import Block, ComparedRow, ModelComparison
from raysr.models.score import ScoredSet
from raysr.models.standings import Standing, has_image_scores
from raysr.redaction import printable
from raysr.views.marks import MARKS, legend
from raysr.views.wording import format_difference

_COSTS = {"Parameters (M)": 1e6, "Multiply-adds (G)": 1e9, "Time (ms)": 1e-3}


class Entry(NamedTuple):
    """A score, a cost or a difference, as it is printed. Each format marks the best in its own way."""

    text: str
    best: bool = False
    deviation: str = ""
    mark: str = ""
    """Of a set that the model has met."""
    interval: str = ""


_NO_VALUE = Entry("-")


class Column(NamedTuple):
    group: str
    """The set's name. Empty for what is no score."""
    title: str
    direction: Direction | None = None

    @property
    def heading(self) -> str:
        arrow = {"max": " ↑", "min": " ↓", None: ""}[self.direction]
        return self.title + arrow


class Line(NamedTuple):
    name: str
    cells: list[Entry]


class Grid(NamedTuple):
    """One table."""

    corner: str
    """The title above the names."""
    columns: list[Column]
    parts: list[list[Line]]
    """Those of each scale."""

    @property
    def lines(self) -> list[Line]:
        return [line for part in self.parts for line in part]

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each group's name and its number of columns."""
        return [(group, len(list(same))) for group, same in groupby(self.columns, lambda each: each.group)]


def score_cells(values: Sequence[float], direction: Direction) -> list[Entry]:
    """Values that print alike are all best, or none is. A lone value is not marked."""
    texts = [format(value, _style(values)) for value in values]
    shown = [float(text) for text in texts if text != "nan"]
    best = (max if direction == "max" else min)(shown) if shown and len(values) > 1 else None
    return [Entry(text, float(text) == best) for text in texts]


def _style(values: Sequence[float]) -> str:
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0)
    return "z.2f" if largest >= 10 else "z.2e" if 0 < largest < 1e-3 else "z.4f"


def _telling(value: float, style: str) -> str:
    """With a digit more where it would read as zero."""
    text = format(value, style)
    return np.format_float_positional(value, 1, fractional=False) if value and not float(text) else text


def scores_of(comparison: ModelComparison) -> dict[tuple[str, str], Direction]:
    """By set and metric, those that any scale has. The scores of one set lie together."""
    by_set: dict[str, dict[str, Direction]] = {}
    for scored in (scored for block in comparison.blocks for scored in block.sets):
        by_set.setdefault(scored.name, {}).update(scored.directions)
    return {(name, metric): way for name, ways in by_set.items() for metric, way in ways.items()}


def grids_of(comparison: ModelComparison) -> list[Grid]:
    """The scores, and then the differences from each reference."""
    scores, has_scales = scores_of(comparison), len(comparison.blocks) > 1
    columns = [
        Column(one_line(name), one_line(metric.upper()), way) for (name, metric), way in scores.items()
    ]
    facts = ["Scale"] * has_scales + ["Seeds"] * comparison.of_settings + [*_COSTS]
    parts = []
    for block in comparison.blocks:
        cells = [_score_column(block, score, way) for score, way in scores.items()]
        parts.append(
            [
                Line(one_line(row.name), [*_facts(block, row, facts), *(each[index] for each in cells)])
                for index, row in enumerate(block.rows)
            ]
        )
    grids = [Grid("Model", [*(Column("", title) for title in facts), *columns], parts)]
    for block in comparison.blocks:
        if block.reference is not None and len(block.rows) > 1 and scores:
            cells = [_difference_column(block, block.reference, score, way) for score, way in scores.items()]
            lines = [
                Line(one_line(row.name), [each[index] for each in cells])
                for index, row in enumerate(block.rows)
                if index != block.reference
            ]
            name = one_line(block.rows[block.reference].name) + (f" at x{block.scale}" if has_scales else "")
            marked = [
                _marked(each, block.standings.get(score, ()))
                for each, score in zip(columns, scores, strict=True)
            ]
            grids.append(Grid(f"Against {name}", marked, [lines]))
    return grids


def _marked(column: Column, standings: Sequence[Standing]) -> Column:
    """For differences, the mark is by the set's name. Beside one, a star would read as significance."""
    return column._replace(group=column.group + "".join(sorted({MARKS[each.exposure] for each in standings})))


def _facts(block: Block, row: ComparedRow, titles: Sequence[str]) -> list[Entry]:
    known = {"Scale": f"x{block.scale}"} | ({"Seeds": str(len(row.files))} if row.files else {})
    for (title, unit), value in zip(_COSTS.items(), row.cost or (), strict=False):
        known[title] = _three_digits(value / unit)
    return [Entry(known[title]) if title in known else _NO_VALUE for title in titles]


def _three_digits(value: float) -> str:
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}" if value else "0"


def _score_column(block: Block, score: tuple[str, str], direction: Direction) -> list[Entry]:
    if (standings := block.standings.get(score)) is None:
        return [_NO_VALUE] * len(block.rows)
    means = [each.mean for each in standings]
    return [
        cell._replace(
            best=cell.best if block.reference is None else each.wins,
            deviation="" if each.deviation is None else _telling(each.deviation, _style(means)),
            mark=MARKS[each.exposure],
        )
        for cell, each in zip(score_cells(means, direction), standings, strict=True)
    ]


def _difference_column(block: Block, reference: int, score: tuple[str, str], way: Direction) -> list[Entry]:
    if (standings := block.standings.get(score)) is None:
        return [_NO_VALUE] * len(block.rows)
    style = _style([each.mean for each in standings])
    return [_difference(each, standings[reference], way, style) for each in standings]


def _difference(ours: Standing, theirs: Standing, direction: Direction, style: str) -> Entry:
    """As in `0.04 worse [0.01, 0.07]`, where the interval too says how much worse."""
    if not math.isfinite(ours.mean - theirs.mean):
        return _NO_VALUE
    interval = ""
    if ours.gain is not None:
        ends = ours.gain if sum(ours.gain) >= 0 else (-ours.gain.high, -ours.gain.low)
        interval = f"[{', '.join(_telling(end, style) for end in ends)}]"
    return Entry(format_difference(ours.mean, theirs.mean, direction), interval=interval)


def legend_of(comparison: ModelComparison, best: str = "Bold") -> list[str]:
    """Short sentences without which the cells would be misread. `best` is what marks a winner."""
    found = [each for block in comparison.blocks for column in block.standings.values() for each in column]
    notes = [f"{marks}."] if (marks := legend(each.exposure for each in found)) else []
    if any(each.deviation is not None for each in found):
        notes.append("± is the standard deviation over seeds.")
    if compared := [block for block in comparison.blocks if block.reference is not None and block.rows[1:]]:
        notes += _interval_notes(compared, comparison.of_settings)
        notes.append(
            f"{best}: significantly better than the reference, and not significantly worse than the best; "
            "or the reference, if it is significantly better than all others."
        )
    return notes + comparison.remarks


def units_of(sets: Iterable[ScoredSet]) -> list[str]:
    """What their single scores are of: `image`, `clip` or both."""
    return list(dict.fromkeys("clip" if "frames" in scored.reports[0] else "image" for scored in sets))


def _interval_notes(blocks: Sequence[Block], of_settings: bool) -> list[str]:
    scores = [(scored, metric) for block in blocks for scored in block.sets for metric in scored.directions]
    whole = any(not has_image_scores(*each) or each[0].reports[0]["images"] == 1 for each in scores)
    units = units_of(scored for scored, _ in scores)
    paired = " or ".join(f"{unit}s" for unit in units)
    if of_settings:
        notes = [f"Intervals are of 95%, over seeds and paired {paired}."]
        notes += ["For a score of the whole set, or of one image, they are over seeds alone."] * whole
    else:
        notes = [
            f"Intervals are of 95%, over paired {paired}. They hold for these weights, not for other seeds."
        ]
    notes.append("Intervals are not corrected for multiple comparisons.")
    if any(
        each.gain is None and index != block.reference
        for block in blocks
        for column in block.standings.values()
        for index, each in enumerate(column)
    ):
        notes.append("A difference without an interval has too few seeds or images, or no spread.")
    return notes


def notes_on(comparison: ModelComparison) -> list[str]:
    """Sentences that say how the figures were made."""
    notes = []
    for block in comparison.blocks:
        by_protocol: dict[str, list[str]] = {}
        for scored in block.sets:
            count = scored.reports[0].get("images")
            name = scored.name if count is None else f"{scored.name} (n={count})"
            by_protocol.setdefault(_protocol_of(scored, block.rows), []).append(name)
        what = f"Means at x{block.scale}" if "scale" in block.sets[0].reports[0] else "Scores"
        notes += [
            f"{what} over {', '.join(sets)}{f'; {protocol}' if protocol else ''}."
            for protocol, sets in by_protocol.items()
        ]
    if any(row.cost for block in comparison.blocks for row in block.rows):
        size = " of {}x{}".format(*comparison.size) if comparison.size else ""
        notes.append(f"Multiply-adds and time are for one input{size}, in fp32 on {comparison.device}.")
    return notes


def _protocol_of(scored: ScoredSet, rows: Sequence[ComparedRow]) -> str:
    """What all rows share, and then what each has of its own."""
    protocols = [[f"{key}: {value}" for key, value in each["protocol"].items()] for each in scored.reports]
    shared = [item for item in protocols[0] if all(item in other for other in protocols)]
    parts = [", ".join(shared)] if shared else []
    for row, protocol in zip(rows, protocols, strict=False):
        if own := [item for item in protocol if item not in shared]:
            parts.append(f"for {row.name}, {', '.join(own)}")
    return "; ".join(parts)


def image_cells(block: Block, scored: ScoredSet, image: str) -> dict[str, list[Entry]]:
    """By metric, one image's score for each row's first seed. One image cannot show a winner of a test."""
    reports = scored.reports[: len(block.rows)]
    found = {}
    for metric, direction in scored.directions.items():
        cells = score_cells([report["per_image"][image][metric] for report in reports], direction)
        found[metric.upper()] = [
            cell._replace(best=cell.best and block.reference is None, mark=MARKS[report.get("exposure")])
            for cell, report in zip(cells, reports, strict=True)
        ]
    return found


def one_line(name: str) -> str:
    return printable(name).replace("\n", "\\n").replace("\t", "\\t")
