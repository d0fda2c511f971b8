"""A task: its experiment file, and the recorded learning curves of its settings."""

import csv
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

import raysr
from raysr.config.domains import Domain

FOLDER = Path(__file__).with_name("tasks")
DESIGN, HELD_OUT = ("pixel", "metric"), ("gan", "generative")
SHARES = (0.1, 0.05, 0.02)
"""Each gives a task a gap: from its best score to the one that this share of its settings reach."""
HEADLINE = SHARES.index(0.05)
_GIVING_LAST = ("gan",)  # what `train.ship: auto` means, which only a built style can tell
_OTHER_OPTION = 100.0  # further than any two points of the unit cube


class Task:
    """Its scores are signed, so that higher is better, except where a name says `raw`."""

    def __init__(self, name: str) -> None:
        self.name, self.file = name, FOLDER / f"{name}.yml"
        self.ship = "last" if name in _GIVING_LAST else "best"
        config = raysr.load(self.file).config
        self.space: dict[str, Domain] = config.tune.space
        ((self.score, mode),) = config.objectives().items()
        self.sign = 1 if mode == "max" else -1

        with self.file.with_suffix(".csv").open(newline="") as file:
            header, *rows = csv.reader(file)
        keys = len(self.space)
        self.steps = [int(step) for step in header[keys:]]
        self._log_steps = np.log(self.steps)
        kinds = {key: str if self.space[key].choice else float for key in header[:keys]}
        self.settings = [{key: kinds[key](row[at]) for at, key in enumerate(kinds)} for row in rows]
        self._raw = np.array([row[keys:] for row in rows], dtype=float)
        self._points = np.array([self._point(setting) for setting in self.settings])

        interval, total = config.train.validation_interval, config.train.total_steps
        counted = [step for step in range(interval, total + 1, interval) if step >= config.judged_from()]
        given = self.sign * self._raw[:, [self.steps.index(step) for step in counted]]
        given = np.nan_to_num(given, nan=-math.inf)
        self.finals = given[:, -1] if self.ship == "last" else given.max(axis=1)
        """What each setting gives as a single run of the file."""
        ranked = np.sort(self.finals)[::-1]
        self.best = float(ranked[0])
        self.goals = [float(ranked[round(share * len(ranked)) - 1]) for share in SHARES]

    def _point(self, params: Mapping) -> list[float]:
        return [_coordinate(domain, params[key]) for key, domain in self.space.items()]

    def nearest(self, params: Mapping) -> int:
        """The recorded setting with the same options that is nearest in the unit cube of the ranges."""
        return int(np.square(self._points - self._point(params)).sum(axis=1).argmin())

    def raw_score(self, setting: int, step: int) -> float:
        """Between two recorded steps it is interpolated in the logarithm of the step."""
        return float(np.interp(math.log(step), self._log_steps, self._raw[setting]))


def _coordinate(domain: Domain, value) -> float:
    if domain.choice:
        return _OTHER_OPTION * domain.choice.index(value)
    low, high = domain.extremes()
    return math.log(value / low) / math.log(high / low) if domain.loguniform else (value - low) / (high - low)
