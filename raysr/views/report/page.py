"""A run's report as one HTML page."""

from raysr.config.composition import flatten
from raysr.views.html import render
from raysr.views.report.study import Study
from raysr.views.trial_table import describe_left_behind, ranking_html

_CHARTS = {"sweep": ("curves", "parameters", "importance", "pareto"), "single": ("scores", "losses")}


def report_html(study: Study) -> bytes:
    from raysr.views.report import charts, crops, importance

    drawn = {kind: charts.draw(kind, study) for kind in _CHARTS[study.record.kind]}
    leaders = {trial.id: (study, trial) for trial in study.scored[: len(charts.LEADER_COLOURS)]}
    page = render(
        "report.html",
        run=study.record,
        best=study.record.best,
        saving=study.steps_saved(),
        ranking=ranking_html(study.record, None),
        left_behind=describe_left_behind(study.record),
        charts={kind: chart.svg() for kind, chart in drawn.items() if chart},
        fewest_trials=importance.FEWEST_TRIALS,
        pictures=list(crops.side_by_side(leaders)),
        protocol=flatten(study.record.facts),
    )
    return page.encode(errors="backslashreplace")
