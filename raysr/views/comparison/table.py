"""The table of `raysr compare`, as text, Markdown, CSV and LaTeX. The page shows the same cells."""

import math
import re
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

from raysr.metrics.catalog import Direction
from raysr.models.compare import ComparedModel, ModelComparison
from raysr.models.score import ScoredSet
from raysr.redaction import printable
from raysr.storage.csv_files import csv_text
from raysr.views.table import Table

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


class Entry(NamedTuple):
    """A score or a cost, as it is printed. Each format marks the best in its own way."""

    text: str
    best: bool = False


class Column(NamedTuple):
    group: str
    """The set's name. Empty for a cost."""
    title: str
    direction: Direction | None
    cells: list[Entry]
    """One for each model."""

    @property
    def heading(self) -> str:
        arrow = {"max": " ↑", "min": " ↓", None: ""}[self.direction]
        return self.title + arrow


def score_cells(values: Sequence[float], direction: Direction) -> list[Entry]:
    """Values that print alike are all best, or none is. A lone value is not marked."""
    finite = [abs(value) for value in values if math.isfinite(value)]
    largest = max(finite, default=0)
    style = ".2f" if largest >= 10 else ".2e" if 0 < largest < 1e-3 else ".4f"
    texts = [format(value, f"z{style}") for value in values]
    shown = [float(text) for text in texts if text != "nan"]
    best = (max if direction == "max" else min)(shown) if shown and len(values) > 1 else None
    return [Entry(text, float(text) == best) for text in texts]


def columns_of(comparison: ModelComparison) -> list[Column]:
    columns = []
    for index, (title, unit) in enumerate(zip(_COSTS, (1e6, 1e9, 1e-3), strict=True)):
        texts = (
            _three_digits(each.cost[index] / unit) if each.cost else _NO_VALUE for each in comparison.models
        )
        columns.append(Column("", title, None, list(map(Entry, texts))))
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


def notes_on(comparison: ModelComparison) -> list[str]:
    """Sentences that say how the figures were made."""
    by_protocol: dict[str, list[str]] = {}
    for scored in comparison.sets:
        count = scored.reports[0].get("images")
        name = scored.name if count is None else f"{scored.name} (n={count})"
        by_protocol.setdefault(_protocol_of(scored, comparison.models), []).append(name)
    what = f"Means at x{comparison.scale}" if comparison.scale else "Scores"
    notes = [
        f"{what} over {', '.join(sets)}{f'; {protocol}' if protocol else ''}."
        for protocol, sets in by_protocol.items()
    ]
    if any(model.cost for model in comparison.models):
        size = " of {}x{}".format(*comparison.size) if comparison.size else ""
        notes.append(f"Multiply-adds and time are for one input{size}, in fp32 on {comparison.device}.")
    return notes


def _protocol_of(scored: ScoredSet, models: Sequence[ComparedModel]) -> str:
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


def _rows(
    comparison: ModelComparison, columns: Sequence[Column], name: Callable[[str], str], best: str
) -> list[list[str]]:
    """One for each model. `name` escapes its name, and `best` is the format of a best value."""
    rows = []
    for index, model in enumerate(comparison.models):
        cells = (column.cells[index] for column in columns)
        rows.append([name(model.name), *(best.format(c.text) if c.best else c.text for c in cells)])
    return rows


def as_text(comparison: ModelComparison) -> str:
    """For the terminal. A star marks the best."""
    columns = columns_of(comparison)
    titles = ["", *(f"{one_line(column.group)}\n{one_line(column.title)}" for column in columns)]
    table = Table(titles, _rows(comparison, columns, one_line, "*{}"))
    return "\n".join([table.as_text(), *map(one_line, notes_on(comparison))])


def as_markdown(comparison: ModelComparison) -> str:
    def escape(text: str) -> str:
        return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", one_line(text))

    columns = columns_of(comparison)
    titles = ["Model", *(escape(f"{column.group} {column.heading}".strip()) for column in columns)]
    rows = Table(titles, _rows(comparison, columns, escape, "**{}**")).padded()
    rows.insert(1, ["-" * len(rows[0][0]), *("-" * (len(cell) - 1) + ":" for cell in rows[0][1:])])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([*lines, "", *map(escape, notes_on(comparison)), ""])


def as_csv(comparison: ModelComparison) -> str:
    """With every digit, in plain units."""
    scores = [(scored, metric) for scored in comparison.sets for metric in scored.directions]
    heading = ["model", "file", "step", "parameters", "multiply_adds", "seconds", "input_size"]
    rows: list[list[object]] = [[*heading, *(f"{scored.name}/{metric}" for scored, metric in scores)]]
    size = "{}x{}".format(*comparison.size) if comparison.size else None
    for index, model in enumerate(comparison.models):
        cost = [*model.cost, size] if model.cost else [None] * 4
        values = (scored.reports[index][metric] for scored, metric in scores)
        rows.append([model.name, model.file, model.step, *cost, *values])
    return csv_text(rows)


def as_latex(comparison: ModelComparison) -> str:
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
    lines += map(row, _rows(comparison, columns, escape, r"\textbf{{{}}}"))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
