"""The table of `raysr compare`, as text, Markdown, CSV and LaTeX. The page shows the same cells."""

import csv
import io
import math
import re
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from raysr.metrics.catalog import Direction
from raysr.models.compare import ComparedModel, ComparedSet, Comparison
from raysr.redaction import printable
from raysr.storage.tables import csv_cell

_NO_VALUE = "-"
_COSTS = ("Parameters (M)", "Multiply-adds (G)", "Time (ms)")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|~&$]")
# In LaTeX's default font encoding, `<`, `>` and `|` would print as other signs.
_LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row these would be read as part of the `\\` before it.
    "[": "{[}",
    "*": "{*}",
}


class Cell(NamedTuple):
    text: str
    best: bool = False


class Column(NamedTuple):
    group: str
    """The set's name. Empty for a cost."""
    title: str
    direction: Direction | None
    cells: list[Cell]
    """One for each model."""

    @property
    def heading(self) -> str:
        arrow = {"max": " ↑", "min": " ↓", None: ""}[self.direction]
        return self.title + arrow


def score_cells(values: Sequence[float], direction: Direction) -> list[Cell]:
    """Values that print alike are all best, or none is. A lone value is not marked."""
    finite = [abs(value) for value in values if math.isfinite(value)]
    largest = max(finite, default=0)
    style = ".2f" if largest >= 10 else ".2e" if 0 < largest < 1e-3 else ".4f"
    texts = [format(value, f"z{style}") for value in values]
    shown = [float(text) for text in texts if text != "nan"]
    best = (max if direction == "max" else min)(shown) if shown and len(values) > 1 else None
    return [Cell(text, float(text) == best) for text in texts]


def columns_of(comparison: Comparison) -> list[Column]:
    columns = []
    for index, (title, unit) in enumerate(zip(_COSTS, (1e6, 1e9, 1e-3), strict=True)):
        texts = (
            _three_digits(each.cost[index] / unit) if each.cost else _NO_VALUE for each in comparison.models
        )
        columns.append(Column("", title, None, list(map(Cell, texts))))
    for scored in comparison.sets:
        for metric, direction in scored.directions.items():
            cells = score_cells([report[metric] for report in scored.reports], direction)
            columns.append(Column(scored.name, metric.upper(), direction, cells))
    return columns


def _three_digits(value: float) -> str:
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}" if value else "0"


def groups_of(columns: Sequence[Column]) -> list[tuple[str, int]]:
    """Each group's name and its number of columns."""
    return [(group, len(list(members))) for group, members in groupby(columns, lambda each: each.group)]


def notes_on(comparison: Comparison) -> list[str]:
    """Sentences that say how the figures were made."""
    by_protocol: dict[str, list[str]] = {}
    for scored in comparison.sets:
        count = scored.reports[0].get("images")
        name = scored.name if count is None else f"{scored.name} (n={count})"
        by_protocol.setdefault(_protocol_of(scored, comparison.models), []).append(name)
    what = f"Means at x{comparison.scale}" if comparison.scale else "Scores"
    notes = [f"{what} over {', '.join(sets)}; {protocol}." for protocol, sets in by_protocol.items()]
    if any(model.cost for model in comparison.models):
        size = " of {}x{}".format(*comparison.size) if comparison.size else ""
        notes.append(f"Multiply-adds and time are for one input{size}, in fp32 on {comparison.device}.")
    return notes


def _protocol_of(scored: ComparedSet, models: Sequence[ComparedModel]) -> str:
    """What all models share, and then what each has of its own."""
    protocols = [[f"{key}: {value}" for key, value in each["protocol"].items()] for each in scored.reports]
    shared = [item for item in protocols[0] if all(item in other for other in protocols)]
    parts = [", ".join(shared)] if shared else []
    for model, protocol in zip(models, protocols, strict=True):
        if own := [item for item in protocol if item not in shared]:
            parts.append(f"for {model.name}, {', '.join(own)}")
    return "; ".join(parts)


def one_line(name: str) -> str:
    return printable(name).replace("\n", "\\n").replace("\t", "\\t")


def as_text(comparison: Comparison) -> str:
    """For the terminal. A star marks the best."""
    table = [["", "", *(one_line(model.name) for model in comparison.models)]]
    for column in columns_of(comparison):
        cells = (("*" if cell.best else "") + cell.text for cell in column.cells)
        table.append([one_line(column.group), one_line(column.title), *cells])
    return "\n".join([*map("  ".join, _aligned(table)), *map(one_line, notes_on(comparison))])


def _aligned(columns: Sequence[Sequence[str]]) -> list[list[str]]:
    """The rows, with the first column padded on the right and the others on the left."""
    first, *widths = (max(map(len, column)) for column in columns)
    return [
        [name.ljust(first), *map(str.rjust, cells, widths)] for name, *cells in zip(*columns, strict=True)
    ]


def as_markdown(comparison: Comparison) -> str:
    def escape(text: str) -> str:
        return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", one_line(text))

    table = [["Model", *(escape(model.name) for model in comparison.models)]]
    for column in columns_of(comparison):
        heading = escape(f"{column.group} {column.heading}".strip())
        table.append([heading, *(f"**{cell.text}**" if cell.best else cell.text for cell in column.cells)])
    rows = _aligned(table)
    rows.insert(1, ["-" * len(rows[0][0]), *("-" * (len(cell) - 1) + ":" for cell in rows[0][1:])])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([*lines, "", *map(escape, notes_on(comparison)), ""])


def as_csv(comparison: Comparison) -> str:
    """With every digit, in plain units."""
    scores = [(scored, metric) for scored in comparison.sets for metric in scored.directions]
    text = io.StringIO()
    writer = csv.writer(text)
    heading = ["model", "file", "step", "parameters", "multiply_adds", "seconds", "input_size"]
    writer.writerow(map(csv_cell, [*heading, *(f"{scored.name}/{metric}" for scored, metric in scores)]))
    size = "{}x{}".format(*comparison.size) if comparison.size else None
    for index, model in enumerate(comparison.models):
        cost = [*model.cost, size] if model.cost else [None] * 4
        values = (scored.reports[index][metric] for scored, metric in scores)
        writer.writerow(map(csv_cell, [model.name, model.file, model.step, *cost, *values]))
    return text.getvalue()


def as_latex(comparison: Comparison) -> str:
    """A `tabular` to `\\input` in a table of one's own."""

    def escape(text: str) -> str:
        return "".join(_LATEX.get(sign, sign) for sign in one_line(text))

    def row(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    columns = columns_of(comparison)
    groups, rules, first = [""], [], 2
    for group, count in groups_of(columns):
        groups.append(rf"\multicolumn{{{count}}}{{c}}{{{escape(group)}}}")
        rules += [rf"\cmidrule(lr){{{first}-{first + count - 1}}}"] if group else []
        first += count
    arrows = {"max": r" $\uparrow$", "min": r" $\downarrow$", None: ""}
    lines = [f"% {one_line(note)}" for note in [*notes_on(comparison), r"Needs \usepackage{booktabs}."]]
    lines += [rf"\begin{{tabular}}{{l{'r' * len(columns)}}}", r"\toprule", row(groups), " ".join(rules)]
    lines += [row(["Model", *(escape(each.title) + arrows[each.direction] for each in columns)]), r"\midrule"]
    for index, model in enumerate(comparison.models):
        cells = (column.cells[index] for column in columns)
        lines.append(
            row([escape(model.name), *(rf"\textbf{{{c.text}}}" if c.best else c.text for c in cells)])
        )
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
