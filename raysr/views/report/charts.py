"""A run's charts, as matplotlib figures that need no display."""

import io
import math
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from raysr.records.pareto import candidates_of
from raysr.records.reports import Logged, Validated
from raysr.redaction import redact
from raysr.views.report.importance import importances, is_numeric, label, varied
from raysr.views.report.study import Study

LEADER_COLOURS = ("#0072b2", "#d55e00", "#009e73")
_STAGE_COLOURS = (*LEADER_COLOURS, "#cc79a7", "#e69f00", "#56b4e9")
_GREY, _INK = "#a0a4ab", "#30343b"
_COLUMNS = 3
_MOST_POINTS = 300
_LONGEST_LABEL = 22
_STYLE: Any = {
    "text.parse_math": False,  # a `$` in a name is text
    "axes.formatter.use_mathtext": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
    "legend.frameon": False,
    "font.size": 10,
    "svg.fonttype": "none",  # the browser has more scripts than matplotlib's font
}


class Chart(Figure):
    """Shows in a notebook without pyplot."""

    def __init__(
        self, width: float, height: float, layout: Literal["constrained"] | None = "constrained"
    ) -> None:
        super().__init__(figsize=(width, height), layout=layout)

    def _repr_svg_(self) -> str:
        text = io.StringIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text
            self.savefig(text, format="svg", metadata={"Date": None})
        return text.getvalue()

    def svg(self) -> bytes:
        return self._repr_svg_().encode(errors="replace")


def _colours(study: Study) -> dict[str, str]:
    return {trial.id: colour for trial, colour in zip(study.scored, LEADER_COLOURS, strict=False)}


def _baseline(axes: Any, study: Study) -> None:
    baseline = study.record.baseline.get(study.record.metric)
    if baseline is not None and math.isfinite(baseline):
        axes.axhline(baseline, color=_INK, linestyle="--", linewidth=1, label=study.record.baseline_name)


def _curves(study: Study) -> Chart | None:
    curves = {trial.id: curve for trial in study.record.included if (curve := study.curve(trial))}
    if not curves:
        return None
    chart, colours = Chart(10, 4), _colours(study)
    axes = chart.add_subplot(xlabel="step", ylabel=study.record.metric)
    for trial, curve in sorted(curves.items(), key=lambda each: [*colours, each[0]].index(each[0])):
        look: dict[str, Any] = (
            {"color": colours[trial], "label": trial, "zorder": 3}
            if trial in colours
            else {"color": _GREY, "linewidth": 0.9}
        )
        axes.plot(list(curve), list(curve.values()), marker=".", markersize=4, **look)
    stopped = [
        max(curves[t.id].items()) for t in study.record.trials if t.status == "stopped" and t.id in curves
    ]
    taken = [
        (c.step, curves[t.id][c.step])
        for t in study.record.trials
        for c in t.lineage
        if c.step in curves.get(t.id, ())
    ]
    for points, marker, name in (
        (stopped, "x", "stopped early"),
        (taken, "^", "took over another's weights"),
    ):
        if points:
            axes.scatter(*zip(*points, strict=True), marker=marker, color=_INK, zorder=4, label=name)
    _baseline(axes, study)
    chart.legend(loc="outside right upper")
    return chart


def _parameters(study: Study) -> Chart | None:
    columns, trials, colours = varied(study), study.scored, _colours(study)
    if not columns:
        return None
    across, down = min(len(columns), _COLUMNS), math.ceil(len(columns) / _COLUMNS)
    chart = Chart(1.5 + 2.9 * across, 3 * down)
    for number, (key, values) in enumerate(columns.items()):
        shown = [trial for trial in trials if trial.id in values]
        scores = np.array([study.record.shown_score(trial) for trial in shown])
        edges = [colours.get(trial.id, _GREY) for trial in shown]
        fills = ["none" if t.status == "stopped" else edge for t, edge in zip(shown, edges, strict=True)]
        axes = chart.add_subplot(down, across, number + 1, xlabel=key)
        axes.set_ylabel("" if number % across else study.record.metric)
        positions = _positions(axes, [values[trial.id] for trial in shown])
        axes.scatter(positions, scores, edgecolors=edges, facecolors=fills, linewidths=1.4)
        _baseline(axes, study)
    return chart


def _positions(axes: Any, values: list[Any]) -> Any:
    if not is_numeric(values):
        names, positions = np.unique([redact(label(value)) for value in values], return_inverse=True)
        short = [
            name if len(name) <= _LONGEST_LABEL else f"...{name[3 - _LONGEST_LABEL :]}" for name in names
        ]
        axes.set_xticks(range(len(names)), short, rotation=20, ha="right")
        axes.set_xlim(-0.5, len(names) - 0.5)
        return positions
    if min(values) > 0 and max(values) / min(values) > 10:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    elif len(set(values)) <= 4 and all(isinstance(value, int) for value in values):
        axes.set_xticks(sorted(set(values)))
    else:
        axes.locator_params(axis="x", nbins=4)
    axes.margins(x=0.1)
    return values


def _importance(study: Study) -> Chart | None:
    shares = importances(study)
    if not shares:
        return None
    chart = Chart(7, 0.6 + 0.35 * len(shares))
    axes = chart.add_subplot(xlim=(0, 1.08))
    bars = axes.barh(range(len(shares)), list(shares.values()), height=0.6, color=LEADER_COLOURS[0])
    axes.bar_label(bars, [f"{share:.0%}" for share in shares.values()], padding=3)
    axes.set_yticks(range(len(shares)), list(shares))
    axes.set_xticks([])
    axes.grid(visible=False)
    axes.invert_yaxis()
    return chart


def _pareto(study: Study) -> Chart | None:
    run = study.record
    if not run.pareto:
        return None
    chart = Chart(7, 4)
    x, y = (
        f"{score} ({'higher' if mode == 'max' else 'lower'} is better)"
        for score, mode in run.objectives.items()
    )
    axes = chart.add_subplot(xlabel=x, ylabel=y)
    axes.scatter(
        *zip(*(each.scores.values() for each in candidates_of(run.included, run.objectives)), strict=True),
        color=_GREY,
        label="others",
    )
    axes.plot(
        *zip(*(each.scores.values() for each in run.pareto), strict=True),
        "o-",
        color=LEADER_COLOURS[0],
        label="front",
    )
    for each in run.pareto:
        first, second = each.scores.values()
        axes.annotate(each.trial, (first, second), xytext=(5, 5), textcoords="offset points", fontsize=8)
    baseline = [score for key in run.objectives if (score := run.baseline.get(key)) is not None]
    if len(baseline) == 2:
        axes.scatter(baseline[0], baseline[1], marker="s", color=_INK, label=run.baseline_name)
    chart.legend(loc="outside right upper")
    return chart


def _scores(study: Study) -> Chart | None:
    return draw_stages({str(study.record.best_trial): study}, {})


def _losses(study: Study) -> Chart | None:
    logged = study.series(study.record.best, Logged) if study.record.best else {}
    series = {key.removeprefix("loss/"): points for key, points in logged.items() if key.startswith("loss/")}
    if not series:
        return None
    chart, panels = _panels(series)
    for axes, points in zip(panels, series.values(), strict=True):
        # Means of neighbours, since a long run has more points than the chart has pixels.
        bins = np.array_split(np.array(list(points.items())), min(len(points), _MOST_POINTS))
        marker = "." if len(points) == 1 else ""
        axes.plot(*np.array([each.mean(0) for each in bins]).T, marker=marker, color=LEADER_COLOURS[0])
    return chart


def _panels(titles: Collection[str]) -> tuple[Chart, list[Any]]:
    """With fixed margins and room for a legend. Fitting them would double the time of every run's report."""
    across, down = min(len(titles), _COLUMNS), math.ceil(len(titles) / _COLUMNS)
    width, height = 1.5 + 3.3 * across, 2.7 * down
    chart = Chart(width, height, layout=None)
    chart.subplots_adjust(0.95 / width, 0.5 / height, 1 - 1.5 / width, 1 - 0.35 / height, 0.3, 0.48)
    panels = [chart.add_subplot(down, across, n, xlabel="step", title=t) for n, t in enumerate(titles, 1)]
    for axes in panels:
        axes.locator_params(axis="x", nbins=4, integer=True)
        axes.locator_params(axis="y", nbins=5)
    return chart, panels


CHARTS: dict[str, Callable[[Study], Chart | None]] = {
    "curves": _curves,
    "parameters": _parameters,
    "importance": _importance,
    "pareto": _pareto,
    "scores": _scores,
    "losses": _losses,
}


def draw(kind: str, study: Study) -> Chart | None:
    """None where the run has nothing to show of this kind."""
    with matplotlib.rc_context(_STYLE):
        return CHARTS[kind](study)


def draw_stages(studies: Mapping[str, Study], offsets: Mapping[str, int]) -> Chart | None:
    """Each score of each stage's best trial. `offsets` are the steps that led to its starting weights."""
    bests = {name: (study, trial) for name, study in studies.items() if (trial := study.record.best)}
    series = {name: study.series(trial, Validated) for name, (study, trial) in bests.items()}
    scores = list(dict.fromkeys(score for each in series.values() for score in each))
    if not scores:
        return None
    with matplotlib.rc_context(_STYLE):
        (chart, panels), legend = _panels(scores), {}
        if offsets:  # a stage's name can have any length
            chart.set_layout_engine("constrained")
        for number, (name, (study, trial)) in enumerate(bests.items()):
            colour, default = _STAGE_COLOURS[number % len(_STAGE_COLOURS)], study.record.shipped_step(trial)
            offset = offsets.get(name, 0)
            for axes, score in zip(panels, scores, strict=True):
                if not (points := series[name].get(score)):
                    continue
                steps = [offset + step for step in points]
                (legend[name],) = axes.plot(steps, list(points.values()), ".-", color=colour)
                if default in points:
                    look: Any = {"facecolors": "none", "edgecolors": _INK, "s": 70, "zorder": 3}
                    legend["its weights"] = axes.scatter(offset + default, points[default], **look)
                if (baseline := study.record.baseline.get(score)) is not None and math.isfinite(baseline):
                    look = {"color": _INK, "linestyle": "--", "linewidth": 1}
                    span = [offset, steps[-1]]
                    (legend[study.record.baseline_name],) = axes.plot(span, [baseline] * 2, **look)
        labels = sorted(legend, key=lambda each: each not in bests)
        chart.legend([legend[each] for each in labels], labels, loc="outside right upper")
        return chart
