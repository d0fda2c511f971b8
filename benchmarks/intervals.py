"""How often the intervals of `raysr compare` call two equal settings different, by simulation."""

import argparse
from typing import NamedTuple

import numpy as np

from raysr.metrics.intervals import Sample, difference_interval


class Case(NamedTuple):
    """Two settings that are equal on average over all seeds and images. The spreads are in dB."""

    name: str
    seeds: tuple[int, int]
    images: int
    by_seed: float = 0.5
    by_image: float = 0.0
    """How much a setting suits some images and not others."""
    same_seeds: bool = True
    is_skewed: bool = False
    """Whether the first setting gains much on a few images, and loses a little on most."""
    second_by_seed: float | None = None
    """For the second setting, if it differs from `by_seed`."""


CASES = (
    Case("2 seeds that vary much, 14 images", (2, 2), 14),
    Case("3 seeds that vary much, 14 images", (3, 3), 14),
    Case("3 seeds that vary much, a score of the whole set", (3, 3), 1),
    Case("3 seeds against 1", (3, 1), 14, same_seeds=False),
    Case("3 seeds against 3 others", (3, 3), 14, same_seeds=False),
    Case("2 seeds against 3 that vary a third as much", (2, 3), 14, same_seeds=False, second_by_seed=0.17),
    Case("3 steady seeds, 14 images that only noise tells apart", (3, 3), 14, by_seed=0.005),
    Case("3 seeds, and 14 images that vary as much", (3, 3), 14, by_seed=0.1, by_image=0.2),
    Case("3 steady seeds, 5 images that vary much", (3, 3), 5, by_seed=0.005, by_image=0.3),
    Case("The same, with skewed gains", (3, 3), 5, by_seed=0.005, by_image=0.3, is_skewed=True),
    Case("3 steady seeds, 100 images that vary much", (3, 3), 100, by_seed=0.005, by_image=0.3),
)
_DIFFICULTY, _NOISE = 4.0, 0.03


def draw(case: Case, rng: np.random.Generator) -> list[Sample]:
    """Both settings find the same images hard, and are lucky with a seed partly together."""
    difficulty = rng.normal(30, _DIFFICULTY, case.images)
    shared = rng.normal(0, case.by_seed, (case.seeds[0], 1)) if case.same_seeds else 0
    samples = []
    for side, count in enumerate(case.seeds):
        by_seed = case.second_by_seed if side and case.second_by_seed else case.by_seed
        luck = shared + rng.normal(0, by_seed, (count, 1))
        suits = rng.normal(0, case.by_image, case.images)
        if case.is_skewed:
            suits = case.by_image * (rng.exponential(size=case.images) - 1) * (side == 0)
        values = difficulty + luck + suits + rng.normal(0, _NOISE, (count, case.images))
        first = 0 if case.same_seeds else 100 * side
        samples.append(Sample(values, tuple(range(first, first + count))))
    return samples


def plain_bootstrap(ours: Sample, theirs: Sample, rng: np.random.Generator) -> tuple[float, float]:
    """The percentiles of the difference when both the seeds and the images are resampled."""

    def weights(count: int) -> np.ndarray:
        return rng.multinomial(count, [1 / count] * count, 1000) / count

    images, first = weights(ours.values.shape[1]), weights(len(ours.values))
    second = first if ours.seeds == theirs.seeds else weights(len(theirs.values))
    low, high = np.quantile(((first @ ours.values - second @ theirs.values) * images).sum(1), [0.025, 0.975])
    return float(low), float(high)


def false_alarms(case: Case, repeats: int, *, plain: bool = False) -> float:
    """The share of intervals that exclude zero."""
    rng, count = np.random.default_rng(0), 0
    for _ in range(repeats):
        ours, theirs = draw(case, rng)
        interval = plain_bootstrap(ours, theirs, rng) if plain else difference_interval(ours, theirs)
        count += interval is not None and not interval[0] <= 0 <= interval[1]
    return count / repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=4000)
    repeats = parser.parse_args().repeats
    print("| Case | raysr | Plain bootstrap |\n|---|---|---|")
    for case in CASES:
        ours, plain = (false_alarms(case, repeats, plain=each) for each in (False, True))
        print(f"| {case.name} | {ours:.1%} | {plain:.1%} |", flush=True)


if __name__ == "__main__":
    main()
