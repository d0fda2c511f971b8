"""A run's report as one HTML page."""

from functools import partial

from raysr.config.composition import flatten
from raysr.views.held_out_scores import leading_scores, over_seeds, tested_table
from raysr.views.html import render
from raysr.views.marks import legend_of, marked, marked_test
from raysr.views.report.study import Study
from raysr.views.trial_table import describe_left_behind, ranking_html
from raysr.views.wording import format_difference

_CHARTS = {"sweep": ("curves", "parameters", "importance", "pareto"), "single": ("scores", "losses")}


def report_html(study: Study) -> bytes:
    from raysr.views.report import charts, crops, importance

    drawn = {kind: charts.draw(kind, study) for kind in _CHARTS[study.record.kind]}
    leaders = {trial.id: (study, trial) for trial in study.scored[: len(charts.LEADER_COLOURS)]}
    tests = tested_table(study.record)
    page = render(
        "report.html",
        run=study.record,
        best=study.record.best,
        saving=study.steps_saved(),
        ranking=ranking_html(study.record, None),
        left_behind=describe_left_behind(study.record),
        marked=partial(marked, study.record),
        marked_test=partial(marked_test, study.record),
        legend=legend_of([study.record]),
        difference=format_difference,
        tests=tests.as_html() if tests else None,
        leading_tests=leading_scores(study.record),
        over_seeds=partial(over_seeds, study.record),
        charts={kind: chart.svg() for kind, chart in drawn.items() if chart},
        fewest_trials=importance.FEWEST_TRIALS,
        pictures=list(crops.side_by_side(leaders)),
        protocol=flatten(study.record.facts),
    )
    return page.encode(errors="backslashreplace")
