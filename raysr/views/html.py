"""The templates of raysr's pages, and a run's report."""

import base64
import functools
import warnings
from pathlib import Path

import jinja2

from raysr.config.composition import flatten
from raysr.views.report.study import Study
from raysr.views.trial_table import describe_left_behind, ranking_html
from raysr.views.wording import format_score, format_seconds, format_value

_CHARTS = {"sweep": ("curves", "parameters", "importance", "pareto"), "single": ("scores", "losses")}


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


TEMPLATES = Path(__file__).with_name("templates")


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(score=format_score, value=format_value, seconds=format_seconds, uri=data_uri)
    return templates


def render(template: str, **values: object) -> str:
    return _templates().get_template(template).render(values)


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
