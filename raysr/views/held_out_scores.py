"""A run's scores on `data.test`, as a table and as closing lines."""

import math
import statistics

from raysr.records.repeats import Setting
from raysr.records.result import RunRecord
from raysr.records.scores import ScoreKey
from raysr.views.marks import marked_test
from raysr.views.table import Cell, Table
from raysr.views.wording import format_difference, format_score


def scores_tested(run: RunRecord) -> list[str]:
    """Every `<set>/<metric>` that any trial has."""
    return list(dict.fromkeys(score for trial in run.trials for score in trial.test))


def leading_scores(run: RunRecord) -> list[str]:
    """One for each set: by the deciding metric, or else by its first."""
    deciding, leading = ScoreKey.parse(run.metric).metric, dict[str, str]()
    for key in map(ScoreKey.parse, scores_tested(run)):
        if key.set not in leading or key.metric == deciding:
            leading[key.set] = str(key)
    return list(leading.values())


def baseline_of(run: RunRecord, score: str) -> float | None:
    key = ScoreKey.parse(score)
    return run.test_sets[key.set].baseline.get(key.metric) if key.set in run.test_sets else None


def over_seeds(run: RunRecord, setting: Setting, score: str) -> str:
    """The mean and the sample deviation. A dash unless all of the setting's trials have the score."""
    found = [trial.test.get(score) for trial in run.trials if trial.id in setting.trials]
    values = [value for value in found if value is not None and math.isfinite(value)]
    if len(values) < len(found):
        return "-"
    deviation = statistics.stdev(values) if len(values) > 1 else None
    return f"{format_score(statistics.fmean(values))} +/- {format_score(deviation)}"


def tested_table(run: RunRecord) -> Table | None:
    """In the order of the ranking, which these scores have no part in. None if there are none."""
    if not (scores := scores_tested(run)):
        return None
    rows: list[list[str | Cell]] = []
    for trial in (trial for trial in run.ranking() if trial.test):
        texts = [trial.id, str(run.shipped_step(trial)), *(format_score(trial.test.get(s)) for s in scores)]
        rows.append([Cell(text, bold=trial.id == run.best_trial) for text in texts])
    baselines = [baseline_of(run, score) for score in scores]
    if any(each is not None for each in baselines):
        rows.append([run.baseline_name, "", *map(format_score, baselines)])
    return Table(["trial", "step", *(marked_test(run, score) for score in scores)], rows)


def tested_lines(run: RunRecord) -> list[str]:
    """The best trial's scores, each against the baseline's."""
    lines = []
    for score, value in (run.best.test if run.best else {}).items():
        key, other = ScoreKey.parse(score), baseline_of(run, score)
        line = f"Test: {run.best_trial}, {marked_test(run, score)} {format_score(value)}"
        if value is not None and other is not None and not math.isnan(value - other):
            difference = format_difference(value, other, run.test_sets[key.set].modes[key.metric])
            line += f" ({run.baseline_name} {format_score(other)}, {difference})"
        lines.append(line)
    return lines
