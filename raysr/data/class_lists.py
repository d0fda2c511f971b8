"""Lists of images with their classes: CSV and text files, CUB-200 and Stanford Online Products."""

import csv
import logging
import posixpath
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from raysr.config.reader import decode_text
from raysr.data.images.formats import EXTENSIONS
from raysr.errors import InputError, suggest
from raysr.storage.paths import StoredPath

log = logging.getLogger(__name__)

LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".list", ".lst")
CUB = "CUB-200"
PUBLISHED_SPLITS = ("train", "test")

_IMAGE = rf".+\.(?:{'|'.join(each[1:] for each in EXTENSIONS)})"
_PATH = re.compile(_IMAGE, re.IGNORECASE)
_PATH_AND_LABEL = re.compile(rf"({_IMAGE})\s+(\S+)", re.IGNORECASE)
_LABEL_COLUMNS = ("label", "labels", "class", "class_id", "class_name", "category", "item_id", "identity")
_SPLIT_COLUMNS = ("split", "evaluation_status")
_CUB_FILES = ("images.txt", "image_class_labels.txt", "classes.txt")


class Row(NamedTuple):
    line: int
    path: str
    label: str
    split: str = ""


@dataclass(frozen=True)
class ClassList:
    file: StoredPath
    folder: str
    """Where its relative paths start."""
    rows: list[Row]
    columns: dict[str, dict[int, str]] = field(default_factory=dict)
    """The cells of each further column that has a heading, by line."""

    @property
    def splits(self) -> list[str]:
        return sorted({row.split for row in self.rows} - {""})

    def rows_of(self, split: str | None) -> list[Row]:
        if split is None:
            return self.rows
        if not self.splits:
            raise InputError(f"{self.file} has no column `split`. Leave this out.", key="split")
        if split.lower() not in self.splits:
            raise InputError(f"{self.file} has no '{split}'. {suggest(split, self.splits)}", key="split")
        if lines := [row.line for row in self.rows if not row.split]:
            log.warning(f"{self.file}:{lines[0]}: {len(lines):,} row(s) have no split, and are left out.")
        return [row for row in self.rows if row.split == split.lower()]


def is_list(location: str) -> bool:
    return StoredPath(location).suffix in LIST_SUFFIXES and not names_in(location)


def names_in(location: str) -> list[str]:
    """Nothing for what is no readable folder. Opening it says why."""
    folder = StoredPath(location)
    with suppress(OSError):
        if not location.lower().startswith("builtin:") and not folder.is_file():
            return folder.names()
    return []


def published_as(location: str) -> str | None:
    """The name of the data set whose unpacked archive this folder is."""
    names = set(names_in(location))
    if names.issuperset(_CUB_FILES):
        return CUB
    return "Stanford Online Products" if names & {"Ebay_train.txt", "Ebay_test.txt"} else None


def read_published(location: str, split: str | None) -> ClassList:
    """One of the splits that retrieval papers use. Only CUB can be read whole."""
    folder = StoredPath(location)
    if split is not None and split.lower() not in PUBLISHED_SPLITS:
        raise InputError(f"{folder} has no '{split}'. {suggest(split, PUBLISHED_SPLITS)}", key="split")
    if published_as(location) == CUB:
        return _read_cub(folder)
    assert split is not None
    listed = read_list((folder / f"Ebay_{split.lower()}.txt").uri)
    return replace(listed, rows=[row._replace(split=split.lower()) for row in listed.rows])


def _read_cub(folder: StoredPath) -> ClassList:
    """The first half of the classes is for training. `train_test_split.txt` is for classifiers."""
    paths, labels, names = (_numbered(folder / name) for name in _CUB_FILES)
    trained = set(sorted(names)[: len(names) // 2])
    rows = []
    for image, (line, path) in paths.items():
        label = labels.get(image, (0, ""))[1]
        if not label.isdecimal() or int(label) not in names:
            raise InputError(
                f"{folder / _CUB_FILES[0]}:{line}: this image has no class. Unpack the set again."
            )
        rows.append(
            Row(line, _normal(path), names[int(label)][1], PUBLISHED_SPLITS[int(label) not in trained])
        )
    return ClassList(folder / _CUB_FILES[0], (folder / "images").uri, rows)


def _numbered(file: StoredPath) -> dict[int, tuple[int, str]]:
    """Lines of an id and a value, as each id's line and value."""
    found = {}
    for line, text in _lines(file):
        if not (parts := re.fullmatch(r"(\d+)\s+(.+)", text.strip())):
            raise InputError(f"{file}:{line}: expected a number and a value, not {text!r:.80}")
        found[int(parts[1])] = line, parts[2]
    return found


def read_list(location: str) -> ClassList:
    """The separator and the column of paths are those of the first row that names an image."""
    file = StoredPath(location)
    lines = _lines(file)
    first, separator = _first_row(file, [text for _, text in lines])
    rows = [(line, cells) for line, cells in _records(file, lines[first:], separator) if any(cells)]
    path_at = next(place for place, cell in enumerate(rows[0][1]) if _PATH.fullmatch(cell))
    above = (
        [re.sub(r"\W+", "_", cell.lower()).strip("_") for cell in _cells(text, separator)]
        for _, text in reversed(lines[:first])
    )
    headings = next((cells for cells in above if {*cells} & {*_LABEL_COLUMNS}), [])
    label_at = next((headings.index(name) for name in _LABEL_COLUMNS if name in headings), None)
    if label_at is None or label_at == path_at:
        headings, label_at = [], _only_other_column(file, *rows[0], path_at)
    split_at = next((headings.index(name) for name in _SPLIT_COLUMNS if name in headings), None)
    width = max(len(headings), len(rows[0][1]))
    found = []
    for line, cells in rows:
        cells += [""] * (width - len(cells))
        if any(cells[width:]):
            raise InputError(
                f"{file}:{line}: has more than {width} columns. Quote a cell that holds a separator."
            )
        if not _PATH.fullmatch(cells[path_at]) or "\0" in cells[path_at]:
            raise InputError(f"{file}:{line}: expected an image's path, not {cells[path_at]!r:.80}")
        if not cells[label_at]:
            raise InputError(f"{file}:{line}: {cells[path_at]} has no label. Give it one, or delete the row.")
        split = "" if split_at is None else unicodedata.normalize("NFKC", cells[split_at]).lower().rstrip(".")
        found.append(Row(line, _normal(cells[path_at]), _label(cells[label_at], f"{file}:{line}"), split))
    columns = {
        name: {line: cells[place] for line, cells in rows}
        for place, name in enumerate(headings)
        if name and place not in (path_at, label_at, split_at)
    }
    address, mark, options = location.partition("?") if "://" in location else (location, "", "")
    return ClassList(file, (posixpath.dirname(address) or ".") + mark + options, found, columns)


def _first_row(file: StoredPath, lines: list[str]) -> tuple[int, str]:
    """The index of the first line that names an image, and its separator."""
    for index, text in enumerate(lines):
        for separator in "\t;, ":
            cells = _cells(text, separator)
            if len(cells) > 1 and any(map(_PATH.fullmatch, cells)):
                return index, separator
    raise InputError(f"{file} has no row with an image's path and a label, such as `cats/1.jpg,cat`.")


def _records(
    file: StoredPath, lines: list[tuple[int, str]], separator: str
) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line and its cells. A spreadsheet's quoted cell can span lines."""
    if separator == " ":
        yield from ((line, _cells(text, separator)) for line, text in lines)
        return
    reader = csv.reader((f"{text}\n" for _, text in lines), delimiter=separator, skipinitialspace=True)
    while reader.line_num < len(lines):
        line = lines[reader.line_num][0]
        try:
            cells = [cell.strip() for cell in next(reader)]
        except csv.Error:
            raise InputError(
                f"{file}:{line}: a quote is not closed within {csv.field_size_limit():,} characters. "
                "Close it, or shorten the cell."
            ) from None
        if any(_PATH.match(part) for cell in cells for part in cell.split("\n")[1:]):
            raise InputError(f"{file}:{line}: a quote is not closed. Close it, or delete it.")
        yield line, cells


def _label(cell: str, origin: str) -> str:
    """The same for the ways in which one label gets typed and saved."""
    if re.fullmatch(r"\d[.,]\d+E\+\d\d", cell) and int(cell[-2:]) > cell.index("E") - 2:
        raise InputError(
            f"{origin}: the label {cell} is a long number that a spreadsheet has rounded, which would merge "
            "classes. Format that column as text, and save the list again."
        )
    return re.sub(r"^(\d+)\.0+$", r"\1", " ".join(unicodedata.normalize("NFC", cell).split()))


def _cells(text: str, separator: str) -> list[str]:
    text = text.strip(" ")
    if separator == " ":
        text = text.replace("\t", " ").strip()
        # A path may hold spaces, but a number before it is a column of its own.
        if not re.match(r'\d+ |.*"', text) and (pair := _PATH_AND_LABEL.fullmatch(text)):
            return [pair[1], pair[2]]
    return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True))]


def _only_other_column(file: StoredPath, line: int, cells: list[str], path_at: int) -> int:
    others = [place for place, cell in enumerate(cells) if cell and place != path_at]
    if not others:
        raise InputError(f"{file}:{line}: {cells[path_at]} has no label. Give it one, or delete the row.")
    if len(others) > 1:
        raise InputError(
            f"{file}:{line}: it is not clear which column holds the classes. "
            "Give the columns headings, and call that one `label`."
        )
    return others[0]


def _lines(file: StoredPath) -> list[tuple[int, str]]:
    """Those that are not blank, with their numbers."""
    if not file.is_file():
        raise InputError(f"there is no file {file}. Check the path.")
    lines = enumerate(decode_text(file.read(), file).splitlines(), 1)
    filled = [(number, text) for number, text in lines if text.strip()]
    # Until the separator is known, a whole line can be one cell.
    for number, text in filled:
        if len(text) > csv.field_size_limit():
            raise InputError(
                f"{file}:{number}: has {len(text):,} characters, and a line can have "
                f"{csv.field_size_limit():,}. Shorten its longest cell, or delete that column."
            )
    return filled


def _normal(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/"))
