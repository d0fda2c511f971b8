"""A table of text, drawn for a terminal, as plain lines or as HTML."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, NamedTuple

from raysr.redaction import printable

if TYPE_CHECKING:
    import rich.table


class Cell(NamedTuple):
    text: str
    bold: bool = False
    colour: str = ""
    """One of rich's, for a terminal."""
    link: str = ""
    """An address, for HTML."""


@dataclass(frozen=True)
class Table:
    """Any text is safe in it: escape codes are written out, and nothing is read as markup."""

    titles: Sequence[str]
    """A title can have several lines."""
    rows: Sequence[Sequence[str | Cell]]
    left: int = 1
    """So many of the first columns are aligned to the left, and the others to the right."""
    unbroken: int = 0
    """So many of the first columns keep their width in a narrow terminal."""
    note: str = ""
    """A line below it."""

    def _cells(self) -> list[list[Cell]]:
        rows = ([Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in self.rows)
        return [[cell._replace(text=printable(cell.text)) for cell in row] for row in rows]

    def __rich__(self) -> "rich.table.Table":
        from rich import box, table
        from rich.style import Style
        from rich.text import Text

        drawn = table.Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
        if self.note:
            drawn.caption, drawn.caption_justify = Text(printable(self.note), "dim"), "left"
        for index, title in enumerate(self.titles):
            drawn.add_column(
                Text(printable(title)),
                justify="left" if index < self.left else "right",
                no_wrap=index < self.unbroken,
                overflow="ellipsis" if index < self.unbroken else "fold",
            )
        for row in self._cells():
            drawn.add_row(*(Text(c.text, Style.parse(c.colour) + Style(bold=c.bold or None)) for c in row))
        return drawn

    def padded(self) -> list[list[str]]:
        """The lines of the titles and then the rows, with each text as wide as its column."""
        titles = [printable(title).split("\n") for title in self.titles]
        height = max(map(len, titles))
        rows, columns = self._cells(), []
        for index, title in enumerate(titles):
            texts = [""] * (height - len(title)) + title + [row[index].text for row in rows]
            pad, width = str.ljust if index < self.left else str.rjust, max(map(len, texts))
            columns.append([pad(text, width) for text in texts])
        return [list(line) for line in zip(*columns, strict=True)]

    def as_text(self) -> str:
        lines = ["  ".join(line).rstrip() for line in self.padded()]
        return "\n".join([*lines, printable(self.note)] if self.note else lines)

    def as_html(self, caption: str = "") -> str:
        def line(tag: str, cells: Sequence[Cell]) -> str:
            parts = []
            for index, cell in enumerate(cells):
                text = f"<b>{escape(cell.text)}</b>" if cell.bold else escape(cell.text)
                if cell.link:
                    text = f'<a href="{escape(cell.link)}">{text}</a>'
                style = ' style="text-align:left"' if index < self.left else ""
                parts.append(f"<{tag}{style}>{text}</{tag}>")
            return f"<tr>{''.join(parts)}</tr>\n"

        above = f'<caption style="text-align:left">{escape(caption)}</caption>' if caption else ""
        below = f"\n<p>{escape(printable(self.note))}</p>" if self.note else ""
        head = line("th", [Cell(printable(title)) for title in self.titles])
        body = "".join(line("td", row) for row in self._cells())
        return f"<table>{above}\n<thead>{head}</thead>\n<tbody>\n{body}</tbody>\n</table>{below}"
