"""What final score a setting promises, by a Gaussian process over the swept values and the rungs.

Its constants are fixed, since a sweep has too few trials to fit them. `benchmarks/search` chose them.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from raysr.config.domains import Domain
from raysr.config.search import RUNG_SHARES, TuneConfig
from raysr.records.result import RunRecord
from raysr.records.trial import TrialRecord
from raysr.sweep.plan import Params

# Lengths are shares of a range. Variances are in units of that of the first rung's scores.
_KEY_LENGTH, _JOINT_LENGTH = 0.35, 0.2
_OTHER_OPTION = 0.6
"""The distance between two options, in lengths."""
_ADDITIVE = 0.9
"""The share of the variance that the keys explain one by one, which few trials can learn."""
_LUCK, _NOISE, _RUNG_MEAN = 0.4, 0.03, 4.0
"""What is a trial's own at all its rungs; what is one score's own; and what a rung's scores share."""
_PRIOR, _PRIOR_WIDTH, _PRIOR_OPTION = 1.0, 0.3, 0.1
"""The lead that the file's own values are believed to have, how far it reaches, and an option's distance."""
_POOR_QUANTILE, _WORST = 0.35, 3
_MOST_TRIALS = 64
_FINAL = len(RUNG_SHARES)
_LOG_SHARES = np.log([*RUNG_SHARES, 1])
_ACROSS_RUNGS = np.exp(-0.2 * np.abs(_LOG_SHARES[:, None] - _LOG_SHARES))

Setting = TrialRecord | Params


class ScoreModel:
    """It is fitted to the record for each question, so there is no state to lose."""

    def __init__(self, record: RunRecord, tune: TuneConfig, own: Params) -> None:
        self._record = record
        self._space = tune.space
        self._own = own
        self._places: dict[str, list[float]] = {}
        self._is_option = np.array([each for domain in tune.space.values() for each in _kinds(domain)], bool)

    def expect_of(self, settings: Sequence[Setting]) -> np.ndarray:
        """Higher is better, and only differences mean something. A trial's own scores count most for it."""
        asked = [each for each in settings if isinstance(each, TrialRecord)]
        scored = [trial for trial in self._record.included if trial.rungs or self._has_final(trial)]
        kept = (*self.most_advanced(scored)[:_MOST_TRIALS], *scored[-_MOST_TRIALS // 2 :], *asked)
        trials = list({trial.id: trial for trial in kept}.values())
        seen = [(at, *each) for at, trial in enumerate(trials) for each in self._scores(trial)]
        points = self._points(settings)
        if not seen:
            return self._prior(points)
        at, rungs, scores = map(np.array, zip(*seen, strict=True))
        known = self._points(trials)
        among = (self._kernel(known, known) + _LUCK * np.eye(len(trials)))[np.ix_(at, at)]
        among = among * _ACROSS_RUNGS[np.ix_(rungs, rungs)] + _RUNG_MEAN * (rungs[:, None] == rungs)
        surprise = _evened(scores, rungs) - self._prior(known)[at]
        weights = np.linalg.solve(among + _NOISE * np.eye(len(seen)), surprise)
        is_it = np.array([[each is trial for trial in trials] for each in settings]).reshape(-1, len(trials))
        towards = (self._kernel(points, known) + _LUCK * is_it)[:, at] * _ACROSS_RUNGS[_FINAL, rungs]
        return self._prior(points) + towards @ weights

    def novelty(self, settings: Sequence[Setting], others: Sequence[Setting]) -> np.ndarray:
        """For each setting, from 0 where one of the others is the same, to 1 far from all."""
        gaps = self._gaps(self._points(settings), self._points(others), _JOINT_LENGTH, _OTHER_OPTION)
        likeness = _matern(np.linalg.norm(gaps, axis=-1)).max(axis=1, initial=0)
        return np.sqrt(np.maximum(1 - likeness**2, 0))

    def most_advanced(self, trials: Iterable[TrialRecord]) -> list[TrialRecord]:
        """By the furthest rung, and then by the score there."""
        return sorted(trials, key=lambda trial: max(self._scores(trial)), reverse=True)

    def _has_final(self, trial: TrialRecord) -> bool:
        """Without rungs, the score that a scheduler stopped it at is all that is known of it."""
        return trial.status == "failed" or trial.ran_in_full or (trial.done and trial.rungs is None)

    def _scores(self, trial: TrialRecord) -> Iterator[tuple[int, float]]:
        """By rung, and signed so that higher is better. A failure is the worst score at its next rung."""
        scores = dict(enumerate(rung.score for rung in trial.rungs or ()))
        if trial.status == "failed":
            scores[_FINAL if trial.rungs is None else len(scores)] = None
        elif self._has_final(trial):
            scores[_FINAL] = self._record.ranked_score(trial)
        for rung, score in scores.items():
            yield rung, self._record.sign * score if score is not None and math.isfinite(score) else -math.inf

    def _points(self, settings: Sequence[Setting]) -> np.ndarray:
        return np.array(list(map(self._place, settings))).reshape(len(settings), len(self._is_option))

    def _place(self, setting: Setting) -> list[float]:
        if not isinstance(setting, TrialRecord):
            return [x for key, domain in self._space.items() for x in _coordinates(domain, setting.get(key))]
        if setting.id not in self._places:
            self._places[setting.id] = self._place(setting.params)
        return self._places[setting.id]

    def _gaps(self, one: np.ndarray, other: np.ndarray, length: float, option: float) -> np.ndarray:
        """Along each axis, in lengths. A range that only one of two settings has counts as an option."""
        gaps = np.abs(one[:, None] - other)
        gaps = np.where(self._is_option, option * (gaps > 0), gaps / length)
        return np.where(np.isnan(one)[:, None] != np.isnan(other), option, np.nan_to_num(gaps))

    def _kernel(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        apart = _matern(self._gaps(one, other, _KEY_LENGTH, _OTHER_OPTION)).mean(axis=-1)
        joint = _matern(np.linalg.norm(self._gaps(one, other, _JOINT_LENGTH, _OTHER_OPTION), axis=-1))
        return _ADDITIVE * apart + (1 - _ADDITIVE) * joint

    def _prior(self, points: np.ndarray) -> np.ndarray:
        gaps = self._gaps(points, self._points([self._own]), 1, _PRIOR_OPTION)[:, 0]
        return _PRIOR * np.exp(-np.square(gaps / _PRIOR_WIDTH).mean(axis=1) / 2)


def _matern(distance: np.ndarray) -> np.ndarray:
    scaled = math.sqrt(5) * distance
    return (1 + scaled + scaled**2 / 3) * np.exp(-scaled)


def _evened(scores: np.ndarray, rungs: np.ndarray) -> np.ndarray:
    """The logarithm of each score's distance to its rung's best, so that diverged trials do not drown it."""
    sound = np.isfinite(scores)
    if not sound.any():
        return np.zeros(len(scores))
    first = sound & (rungs == rungs[sound].min())
    usual = scores[first].max() - np.quantile(scores[first], _POOR_QUANTILE, method="lower")
    unit, evened = usual or np.ptp(scores[sound]) or 1, np.zeros(len(scores))
    for rung in np.unique(rungs[sound]):
        here = sound & (rungs == rung)
        evened[here] = -np.minimum(np.log1p((scores[here].max() - scores[here]) / unit), _WORST)
    evened[~sound] = min(evened.min(), -1)
    return evened / max(float(evened[first].std()), 0.3)


def _is_ordered(domain: Domain) -> bool:
    return all(type(branch.option) in (int, float) for branch in domain.branches)


def _kinds(domain: Domain) -> Iterator[bool]:
    """For each of its `_coordinates`, whether that names an option."""
    yield not _is_ordered(domain)
    for branch in domain.branches:
        for inner in branch.ranges.values():
            yield from _kinds(inner)


def _coordinates(domain: Domain, value: Any) -> Iterator[float]:
    """The value's place in its range or its option, and in each option's ranges. NaN where it has none."""
    if _is_ordered(domain):
        yield _share(domain, value)
        return
    chosen = next(iter(domain.branches_with(value)), None)
    yield math.nan if chosen is None else chosen
    for at, branch in enumerate(domain.branches):
        values = branch.inner_values(value) if at == chosen else {}
        for path, inner in branch.ranges.items():
            yield from _coordinates(inner, values.get(path))


def _share(domain: Domain, value: Any) -> float:
    """From 0 to 1 over the range. The file's own value, or an added one, can lie outside."""
    if type(value) not in (int, float) or not math.isfinite(value) or (domain.loguniform and value <= 0):
        return math.nan
    if domain.branches:
        options = sorted({branch.option for branch in domain.branches})
        return float(np.interp(value, options, (np.arange(len(options)) + 0.5) / len(options)))
    low, high = domain.uniform or domain.loguniform or domain.randint or (0, 1)
    return math.log(value / low) / math.log(high / low) if domain.loguniform else (value - low) / (high - low)
