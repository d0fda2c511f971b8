"""The table of `raysr compare`, as text, Markdown, CSV and LaTeX. The page shows the same cells."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from raysr.models.compare import Block, ModelComparison
from raysr.models.standings import Standing
from raysr.storage.csv_files import csv_text
from raysr.views.comparison.cells import (
    Column,
    Entry,
    Grid,
    grids_of,
    legend_of,
    notes_on,
    one_line,
    scores_of,
)
from raysr.views.table import Table

_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|~&$]")
# In LaTeX's default font encoding, `<`, `>` and `|` would print as other signs.
_LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    "±": r"$\pm$",
    # At the start of a row these would be read as part of the `\\` before it.
    "[": "{[}",
    "*": "{*}",
}
_LATEX_COSTS = {
    "Parameters (M)": ("Params", "(M)"),
    "Multiply-adds (G)": ("Mult-adds", "(G)"),
    "Time (ms)": ("Time", "(ms)"),
}
_CSV_DETAILS = ("deviation", "exposure", "gain", "gain_low", "gain_high", "verdict", "wins")


def _spelled(cell: Entry, best: str, mark: str) -> str:
    """Without its interval. `best` is the format of a best value."""
    text = best.format(cell.text) if cell.best else cell.text
    return text + (f" ± {cell.deviation}" if cell.deviation else "") + mark


def as_text(comparison: ModelComparison) -> str:
    """For the terminal. Angle brackets mark the best, since a star marks a set that chose the model."""
    grids, tables = grids_of(comparison), []
    for grid in grids:
        rows = []
        for name, cells in grid.lines:
            rows.append([name, *(_spelled(cell, "<{}>", cell.mark) for cell in cells)])
            if any(cell.interval for cell in cells):
                rows.append(["", *(cell.interval for cell in cells)])
        titles = [grid.corner, *(f"{column.group}\n{column.title}" for column in grid.columns)]
        tables.append(Table(titles, rows).as_text())
    notes = legend_of(comparison, "<>")
    if len(grids) == 1 and any(cell.best for line in grids[0].lines for cell in line.cells):
        notes.append("<>: the best value. --reference tests whether it is more than chance.")
    return "\n".join(["\n\n".join(tables), *map(one_line, notes + notes_on(comparison))])


def as_markdown(comparison: ModelComparison) -> str:
    def escape(text: str) -> str:
        return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", one_line(text))

    def spelled(cell: Entry) -> str:
        return f"{_spelled(cell, '**{}**', escape(cell.mark))} {escape(cell.interval)}".rstrip()

    lines = []
    for grid in grids_of(comparison):
        titles = [grid.corner, *(f"{column.group} {column.heading}".strip() for column in grid.columns)]
        body = [[escape(name), *map(spelled, cells)] for name, cells in grid.lines]
        rows = Table(list(map(escape, titles)), body).padded()
        rows.insert(1, ["-" * len(rows[0][0]), *("-" * (len(cell) - 1) + ":" for cell in rows[0][1:])])
        lines += [*(f"| {' | '.join(row)} |" for row in rows), ""]
    return "\n".join([*lines, *map(escape, legend_of(comparison) + notes_on(comparison)), ""])


def as_csv(comparison: ModelComparison) -> str:
    """With every digit, in plain units."""
    scores = scores_of(comparison)
    names = ["/".join(score) for score in scores]
    heading = ["model", "file", "step", "parameters", "multiply_adds", "seconds", "input_size", *names]
    heading += ["scale", "seeds", "reference", *(f"{name}/{key}" for name in names for key in _CSV_DETAILS)]
    size = "{}x{}".format(*comparison.size) if comparison.size else None
    rows: list[Sequence[object]] = [heading]
    for block in comparison.blocks:
        reference = None if block.reference is None else block.rows[block.reference].name
        for index, row in enumerate(block.rows):
            found = [block.standings[score][index] if score in block.standings else None for score in scores]
            cells = [row.name, _one_or_all(row.files), _one_or_all(row.steps)]
            cells += [*row.cost, size] if row.cost else [None] * 4
            cells += [*(each and each.mean for each in found), block.scale, len(row.files) or None, reference]
            for (score, direction), each in zip(scores.items(), found, strict=True):
                details = _details(block, index, score, 1 if direction == "max" else -1) if each else {}
                cells += map(details.get, _CSV_DETAILS)
            rows.append(cells)
    return csv_text(rows)


def _one_or_all(values: Sequence[object]) -> object:
    return list(values) if len(set(values)) > 1 else next(iter(values), None)


def _details(block: Block, index: int, score: tuple[str, str], sign: int) -> dict[str, object]:
    standings = block.standings[score]
    own = standings[index]
    details: dict[str, object] = {"deviation": own.deviation, "exposure": own.exposure}
    if block.reference is not None:
        details["wins"] = str(own.wins).lower()
        if index != block.reference:
            details |= {"gain": sign * (own.mean - standings[block.reference].mean), "verdict": _verdict(own)}
            details |= zip(("gain_low", "gain_high"), own.gain or (), strict=False)
    return details


def _verdict(standing: Standing) -> str:
    if standing.gain is None or standing.gain.low <= 0 <= standing.gain.high:
        return "undecided"
    return "better" if standing.gain.low > 0 else "worse"


def as_latex(comparison: ModelComparison) -> str:
    """A `tabular` to `\\input` in a table of one's own. The differences lie under their scores."""
    scores, *differences = grids_of(comparison)
    width = len(scores.columns) + 1
    lines = [f"% {one_line(note)}" for note in [*notes_on(comparison), r"Needs \usepackage{booktabs}."]]
    lines += [rf"\begin{{tabular}}{{l{'r' * (width - 1)}}}", r"\toprule", *_latex_heading(scores)]
    for part in scores.parts:
        lines.append(r"\midrule")
        lines += [_latex_row([_latex(name), *map(_latex_cell, cells)]) for name, cells in part]
    for grid in differences:
        lines += [r"\midrule", _latex_row([_spanning(width, rf"\emph{{{_latex(grid.corner)}}}")])]
        for name, cells in grid.lines:
            lead = width - len(cells)
            lines.append(_latex_row([_spanning(lead, _latex(name)), *map(_latex_cell, cells)]))
            if any(cell.interval for cell in cells):
                intervals = (rf"{{\scriptsize {_latex_number(cell.interval)}}}" for cell in cells)
                lines[-1] += "[-0.4ex]"
                lines.append(_latex_row([_spanning(lead, ""), *intervals]))
    lines.append(r"\bottomrule")
    notes = (line for note in legend_of(comparison) for line in textwrap.wrap(note, 100))
    lines += [_latex_row([_spanning(width, rf"\footnotesize {_latex(note)}")]) for note in notes]
    return "\n".join([*lines, r"\end{tabular}", ""])


def _latex_heading(grid: Grid) -> Iterator[str]:
    def titles(column: Column) -> tuple[str, str]:
        arrow = {"max": r" $\uparrow$", "min": r" $\downarrow$", None: ""}[column.direction]
        return _LATEX_COSTS.get(column.title, ("", _latex(column.title) + arrow))

    upper, rules = ["", *(titles(column)[0] for column in grid.columns if not column.group)], []
    first = 2
    for group, count in grid.groups:
        if group:
            upper.append(rf"\multicolumn{{{count}}}{{c}}{{{_latex(group)}}}")
            rules.append(rf"\cmidrule(lr){{{first}-{first + count - 1}}}")
        first += count
    yield _latex_row(upper)
    yield " ".join(rules)
    yield _latex_row([grid.corner, *(titles(column)[1] for column in grid.columns)])


def _latex_cell(cell: Entry) -> str:
    text = _latex_number(cell.text)
    deviation = rf"{{\scriptsize\,$\pm$\,{_latex_number(cell.deviation)}}}" if cell.deviation else ""
    mark = rf"\rlap{{\textsuperscript{{{cell.mark}}}}}" if cell.mark else ""
    return (rf"\textbf{{{text}}}" if cell.best else text) + deviation + mark


def _latex_number(text: str) -> str:
    return re.sub(r"-(?=\d)", "$-$", text)


def _latex(text: str) -> str:
    return "".join(_LATEX.get(sign, sign) for sign in one_line(text))


def _spanning(columns: int, text: str) -> str:
    return rf"\multicolumn{{{columns}}}{{l}}{{{text}}}"


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"
