"""How the rows of a comparison stand by one score: their means, their gains over a reference, who wins."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raysr.metrics.catalog import Direction
from raysr.metrics.intervals import Interval, Sample, difference_interval
from raysr.models.score import ScoredSet
from raysr.records.exposure import Exposure


class Members(NamedTuple):
    """The models of one row, which differ in their seed."""

    indices: Sequence[int]
    """Of their reports in each `ScoredSet`."""
    seeds: tuple[int, ...] = ()
    """Empty where they are not known."""
    is_fixed: bool = False
    """Whether no other seed could change the row."""


class Standing(NamedTuple):
    mean: float
    deviation: float | None
    """The sample standard deviation over seeds."""
    exposure: Exposure | None
    gain: Interval | None = None
    """How much better it is than the reference, whichever way the metric runs."""
    wins: bool = False


def standings(
    scored: ScoredSet,
    metric: str,
    rows: Sequence[Members],
    reference: int | None,
    *,
    needs_seeds: bool,
) -> list[Standing]:
    """A row wins if it beats the reference and the best row does not beat it. The reference must beat all.

    With `needs_seeds` the rows stand for settings, about which one seed of each tells nothing.
    """
    plain = [_summary(scored, metric, row) for row in rows]
    if reference is None:
        return plain
    sign = _sign(scored.directions[metric])
    samples = [Sample(sign * _values(scored, metric, row), row.seeds, row.is_fixed) for row in rows]

    def gain(ours: int, theirs: int) -> Interval | None:
        if ours == theirs or (needs_seeds and len(rows[ours].indices) == len(rows[theirs].indices) == 1):
            return None
        return difference_interval(samples[ours], samples[theirs])

    gains = [gain(index, reference) for index in range(len(rows))]
    best = int(np.nan_to_num([sign * each.mean for each in plain], nan=-np.inf).argmax())

    def wins(index: int) -> bool:
        if index == reference:
            others = gains[:index] + gains[index + 1 :]
            return bool(others) and all(each is not None and each.high < 0 for each in others)
        if (own := gains[index]) is None or own.low <= 0:
            return False
        return index == best or ((behind := gain(index, best)) is not None and behind.high >= 0)

    return [each._replace(gain=gains[index], wins=wins(index)) for index, each in enumerate(plain)]


def _sign(direction: Direction) -> int:
    return 1 if direction == "max" else -1


def _summary(scored: ScoredSet, metric: str, row: Members) -> Standing:
    reports = [scored.reports[index] for index in row.indices]
    means = np.array([report[metric] for report in reports], float)
    exposures = {report.get("exposure") for report in reports} - {None}
    deviation = float(means.std(ddof=1)) if len(means) > 1 and np.isfinite(means).all() else None
    exposure: Exposure | None = "trained" if "trained" in exposures else next(iter(exposures), None)
    return Standing(float(means.mean()), deviation, exposure)


def has_image_scores(scored: ScoredSet, metric: str) -> bool:
    return all(metric in next(iter(each.get("per_image", {}).values()), ()) for each in scored.reports)


def _values(scored: ScoredSet, metric: str, row: Members) -> np.ndarray:
    """A row for each seed, of the very values that its mean was taken over."""
    reports = [scored.reports[index] for index in row.indices]
    if not has_image_scores(scored, metric):
        return np.array([[report[metric]] for report in reports], float)
    left_out = set(scored.reports[0].get("left_out", ()))
    names = [name for name in scored.reports[0]["per_image"] if name not in left_out]
    values = np.array([[report["per_image"][name][metric] for name in names] for report in reports], float)
    return np.asarray(np.minimum(values, scored.ceilings[metric]))
