"""The best trials' pictures, side by side."""

import io
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from PIL import Image

from raysr.records.trial import TrialRecord
from raysr.views.report.study import Study


class Panel(NamedTuple):
    caption: str
    width: int
    png: bytes


def side_by_side(trials: Mapping[str, tuple[Study, TrialRecord]]) -> Iterator[tuple[str, list[Panel]]]:
    """Each picture's key and its panels. What all trials share, such as the input, is shown once."""
    sheets: dict[str, dict[str, np.ndarray]] = {}
    for label, (study, trial) in trials.items():
        if (pictured := study.pictures(trial)) is None:
            continue
        for key, name in pictured.files.items():
            if (file := study.folder / trial.id / name).is_file():  # people delete pictures to save room
                with Image.open(io.BytesIO(file.read())) as image:
                    sheets.setdefault(key, {})[f"{label}, step {pictured.step}"] = np.array(
                        image.convert("RGB")
                    )
    for key, by_trial in sheets.items():
        yield key, [_panel(caption, pixels) for caption, pixels in _split(by_trial) if pixels.size]


def _split(sheets: dict[str, np.ndarray]) -> list[tuple[str, np.ndarray]]:
    first = next(iter(sheets.values()))
    if any(sheet.shape != first.shape for sheet in sheets.values()):
        return list(sheets.items())
    differing = np.flatnonzero((np.stack(list(sheets.values())) != first).any(axis=(0, 1, 3)))
    if not differing.size:
        return list(sheets.items())
    start, end = differing[0], differing[-1] + 1
    own = [(caption, sheet[:, start:end]) for caption, sheet in sheets.items()]
    shared = [
        ("", part) if part.shape[1] > 8 else ("", part[:, :0]) for part in (first[:, :start], first[:, end:])
    ]
    return [shared[0], *own, shared[1]]


def _panel(caption: str, pixels: np.ndarray) -> Panel:
    png = io.BytesIO()
    Image.fromarray(pixels).save(png, "PNG")
    return Panel(caption, pixels.shape[1], png.getvalue())
