"""The 95% interval of the difference between two mean scores, over seeds and images."""

import math
import warnings
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.95
_RESAMPLES = 2000
_FEWEST_RESAMPLED = 5  # of fewer images, too many resamples repeat one image and have no spread
_RESAMPLED_AT_ONCE = 2**22
_MOST_WIDENING = 2.5  # of Student's factor. If four of five images gain alike, resamples ask for tenfold


class Sample(NamedTuple):
    """The scores of one setting on one set."""

    values: np.ndarray
    """A row for each seed and a column for each image. A score of the whole set has one column."""
    seeds: tuple[int, ...] = ()
    """Empty where they are not known."""
    is_fixed: bool = False
    """Whether no other seed could change it, as for bicubic."""


class Interval(NamedTuple):
    low: float
    high: float


class _Spread(NamedTuple):
    """One source of error in the difference."""

    variance: float
    factor: float
    """How many standard errors the interval would reach, if this were the only source."""


def difference_interval(ours: Sample, theirs: Sample) -> Interval | None:
    """Of our mean less theirs. None if the scores are not finite, or show no spread to go by.

    The images are bootstrapped. Two or three seeds are too few for that, so they get Student's t. The
    two factors are then weighted by their variances, as Cochran and Cox do.
    """
    if not (np.isfinite(ours.values).all() and np.isfinite(theirs.values).all()):
        return None
    by_image = ours.values.mean(axis=0) - theirs.values.mean(axis=0)
    seeds, noise = _seed_spread(ours, theirs)
    images = _image_spread(by_image, noise)
    mean, variance = float(by_image.mean()), seeds.variance + images.variance
    if variance <= (1e-12 * mean) ** 2:  # it is rounding error at most
        return None
    margin = (seeds.variance * seeds.factor + images.variance * images.factor) / math.sqrt(variance)
    return Interval(mean - margin, mean + margin)


def _seed_spread(ours: Sample, theirs: Sample) -> tuple[_Spread, float]:
    """Also gives the part of its variance that the images' spread holds as well."""
    if len(ours.seeds) > 1 and ours.seeds == theirs.seeds:  # one seed gives both the same start and batches
        tables = [ours.values - theirs.values]
    else:
        tables = [each.values for each in (ours, theirs) if len(each.values) > 1]
    variances = [float(table.mean(axis=1).var(ddof=1)) / len(table) for table in tables]
    if not any(variances):
        return _Spread(0, 0), 0
    shares = (variance / sum(variances) for variance in variances)
    freedom = 1 / sum(share**2 / (len(table) - 1) for share, table in zip(shares, tables, strict=True))
    # One seed does not show how much its setting varies, so that is taken to be as much as the other's.
    is_lone = any(len(each.values) == 1 and not each.is_fixed for each in (ours, theirs))
    widening = 1 + len(tables[0]) if is_lone else 1
    return _Spread(widening * sum(variances), _student(freedom)), widening * sum(map(_noise, tables))


def _noise(table: np.ndarray) -> float:
    """The variance of a table's mean that comes from what neither its seed nor its image explains."""
    seeds, images = table.shape
    if images == 1:
        return 0
    residuals = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
    return float((residuals**2).sum() / ((seeds - 1) * (images - 1)) / table.size)


def _image_spread(differences: np.ndarray, noise: float) -> _Spread:
    count = len(differences)
    variance = float(differences.var(ddof=1)) / count - noise if count > 1 else 0
    if variance <= 0:
        return _Spread(0, 0)
    student = _student(count - 1)
    factor = _bootstrapped_factor(differences) if count >= _FEWEST_RESAMPLED else math.inf
    return _Spread(variance, min(factor, _MOST_WIDENING * student) if math.isfinite(factor) else student)


def _bootstrapped_factor(differences: np.ndarray) -> float:
    """The symmetric bootstrap-t, which allows for skew. Percentiles are too narrow for Set5 or Set14."""
    from scipy import stats  # takes a second, and a table without a reference has no intervals

    def distance(resampled: np.ndarray, axis: int) -> np.ndarray:
        error = resampled.std(axis, ddof=1) / math.sqrt(len(differences))
        return np.asarray(abs(resampled.mean(axis) - differences.mean()) / error)

    with np.errstate(divide="ignore", invalid="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", stats.DegenerateDataWarning)  # where most images tie
        result = stats.bootstrap(
            (differences,),
            distance,
            n_resamples=_RESAMPLES,
            batch=max(1, _RESAMPLED_AT_ONCE // len(differences)),
            confidence_level=CONFIDENCE,
            alternative="less",
            method="percentile",
            random_state=np.random.default_rng(0),
        )
    return float(result.confidence_interval.high)


def _student(freedom: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2))
