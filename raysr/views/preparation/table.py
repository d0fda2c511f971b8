"""`files.csv`: every source file's measures and fate."""

from collections.abc import Sequence

from raysr.data.prepare.items import Item
from raysr.storage.csv_files import csv_text

_MEASURES = ("width", "height", "contrast", "sharpness", "resolution", "blockiness", "bits", "digest")


def files_table(items: Sequence[Item]) -> str:
    headings = ("source", "fate", "reason", "split", "output", "like", "similarity", *_MEASURES)
    return csv_text([headings, *map(_row, items)])


def _row(item: Item) -> list[object]:
    measures = [getattr(item.measures, name) if item.measures.digest else None for name in _MEASURES]
    place = [item.split if item.is_kept else None, item.output]
    twin = [item.twin.entry.source if item.twin else None, item.similarity]
    return [item.entry.source, item.fate, item.reason, *place, *twin, *measures]
