"""The intervals of `raysr compare`, against SciPy's tests and by simulation."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.intervals import CASES, draw, false_alarms
from raysr.metrics.intervals import Sample, difference_interval
from raysr.models.score import ScoredSet
from raysr.models.standings import Members, standings

OURS, THEIRS = np.array([30.1, 30.9, 30.4]), np.array([29.8, 30.4, 30.2])


def whole(values, seeds=(), **more):
    return Sample(np.array(values, float)[:, None], seeds, **more)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_equal_settings_are_called_different_about_one_time_in_twenty(case):
    # The standard error of 5% in 1,000 draws is 0.7%. Where few images vary, the interval is rather wide.
    # Welch's is rather narrow where the setting with fewer seeds varies more.
    least = 0.01 if case.by_image and case.images < 100 else 0.025
    assert least <= false_alarms(case, 1000) <= (0.09 if case.second_by_seed else 0.07)


def test_images_that_gain_nearly_alike_do_not_make_the_interval_boundless():
    gains = np.array([0.5, 0.501, 0.502, 0.503, 0.6])
    low, high = difference_interval(Sample(gains[None]), Sample(np.zeros((1, 5))))
    student = stats.ttest_1samp(gains, 0).confidence_interval()
    assert 0 < low < student.low < student.high < high


def test_a_plain_bootstrap_of_so_few_seeds_would_not_do():
    assert all(false_alarms(case, 200, plain=True) > 0.15 for case in CASES[:3])


def test_a_real_gain_is_found_although_the_images_differ_far_more():
    rng, found = np.random.default_rng(0), 0
    for _ in range(50):
        ours, theirs = draw(CASES[1]._replace(by_seed=0.02, by_image=0.03), rng)
        found += difference_interval(ours._replace(values=ours.values + 0.15), theirs).low > 0
    assert found >= 45


def test_a_score_of_the_whole_set_gets_students_intervals():
    paired = difference_interval(whole(OURS, (0, 1, 2)), whole(THEIRS, (0, 1, 2)))
    assert paired == pytest.approx(stats.ttest_rel(OURS, THEIRS).confidence_interval())
    apart = difference_interval(whole(OURS, (0, 1, 2)), whole(THEIRS[:2], (0, 1)))
    assert apart == pytest.approx(stats.ttest_ind(OURS, THEIRS[:2], equal_var=False).confidence_interval())
    fixed = difference_interval(whole(OURS), whole([29], is_fixed=True))
    assert fixed == pytest.approx(stats.ttest_1samp(OURS - 29, 0).confidence_interval())
    lone = difference_interval(whole(OURS), whole([29]))
    assert lone == pytest.approx(stats.ttest_ind(OURS, [29]).confidence_interval())


def test_scores_that_show_no_spread_get_no_interval():
    assert difference_interval(whole([1]), whole([0])) is None
    assert difference_interval(whole([0.6, 0.7], (0, 1)), whole([0.5, 0.6], (0, 1))) is None
    assert difference_interval(whole([1, np.nan]), whole([0, 1])) is None
    mostly_tied = np.array([[0, 0, 0, 0, 0, 1.0]])
    interval = difference_interval(Sample(mostly_tied), Sample(np.zeros((1, 6))))
    assert interval == pytest.approx(stats.ttest_1samp(mostly_tied[0], 0).confidence_interval())


def winners(rows, reference=0, direction="min"):
    """Each row is the FID of its seeds."""
    scored, members = ScoredSet("set", {"fid": direction}), []
    for row in rows:
        members.append(
            Members(range(len(scored.reports), len(scored.reports) + len(row)), (0, 1, 2)[: len(row)])
        )
        scored.reports += [{"fid": value} for value in row]
    found = standings(scored, "fid", members, reference, needs_seeds=True)
    return [index for index, each in enumerate(found) if each.wins]


def test_who_wins():
    worst, good, alike, best = [20, 21, 22], [15, 16.2, 17.1], [10.2, 10.9, 12.1], [10, 11.1, 12]
    assert winners([worst, good, alike, best]) == [2, 3]
    assert winners([worst, [10, 25, 20]]) == []
    assert winners([worst, good, best], reference=2) == [2]
    assert winners([worst, alike, best], reference=2) == []
    assert winners([worst, good], direction="max") == [0]
    assert winners([[20], [1]]) == []


def test_an_interval_is_of_the_values_that_the_mean_was_taken_over():
    def report(*values):
        return {
            "psnr": np.mean(np.minimum(values[:3], 100)),
            "per_image": per_image(values),
            "left_out": ["3"],
        }

    def per_image(values):
        return {str(index): {"psnr": value} for index, value in enumerate(values)}

    scored = ScoredSet("set", {"psnr": "max"}, [report(30, 31, 90, 0), report(32, 34, np.inf, 70)])
    scored.ceilings = {"psnr": 100}
    _, second = standings(scored, "psnr", [Members([0]), Members([1])], 0, needs_seeds=False)
    assert second.gain == pytest.approx(stats.ttest_1samp([2, 3, 10], 0).confidence_interval())
