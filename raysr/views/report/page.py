"""A run's report as one HTML page."""

import warnings

from raysr.config.composition import flatten
from raysr.views.html import render
from raysr.views.report.study import Study
from raysr.views.trial_table import describe_left_behind, ranking_html

_CHARTS = {"sweep": ("curves", "parameters", "importance", "pareto"), "single": ("scores", "losses")}


def report_html(study: Study) -> bytes:
    from raysr.views.report import charts, crops, importance

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text
        drawn = {kind: charts.draw(kind, study) for kind in _CHARTS[study.record.kind]}
        svgs = {kind: chart._repr_svg_().encode(errors="replace") for kind, chart in drawn.items() if chart}
    page = render(
        "report.html",
        run=study.record,
        best=study.record.best,
        saving=study.steps_saved(),
        ranking=ranking_html(study.record, None),
        left_behind=describe_left_behind(study.record),
        charts=svgs,
        fewest_trials=importance.FEWEST_TRIALS,
        pictures=list(crops.side_by_side(study)),
        protocol=flatten(study.record.facts),
    )
    return page.encode(errors="backslashreplace")
