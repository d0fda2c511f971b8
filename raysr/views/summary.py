"""What is printed when a run ends: the ranking, the best weights, and what to do next."""

import math

from raysr.records.folder import WINNER_FILE, RunFolder
from raysr.records.result import RunRecord
from raysr.records.stages import Run
from raysr.redaction import printable
from raysr.storage.paths import StoredPath, near
from raysr.views.console import make_console
from raysr.views.held_out_scores import leading_scores, over_seeds, tested_lines
from raysr.views.marks import marked, marked_test
from raysr.views.status import stage_table
from raysr.views.table import Table
from raysr.views.trial_table import describe_left_behind, short_keys, trial_table
from raysr.views.wording import format_difference, format_score, format_value

_RANKED = 20
_INTERRUPTED = "Interrupted. Run the same command again to continue."


def print_summary(run: Run, mlflow_hint: str | None) -> None:
    """The stage at which the command ended, and then all the stages if they have names.

    `mlflow_hint` is the address or command that opens the run's MLflow records.
    """
    console, record = make_console(), run.records[run.current]

    def show(table: Table, lines: list[str]) -> None:
        console.print()
        console.print(table)
        console.print()
        for line in lines:
            console.print(printable(line), soft_wrap=True)

    if record is not None:
        show(
            trial_table(record, record.ranking()[:_RANKED]), summary_lines(record, run.folder_of(run.current))
        )
    if run.has_stages:
        lines = [f"{near(run.folder)} gives the stage '{name}'." for name in run.finished[-1:]]
        if (report := RunFolder(run.folder).report).is_file():
            lines.append(f"Report of all stages: {near(report)}")
        show(stage_table(run), lines)
    if mlflow_hint is not None:
        console.print(printable(f"MLflow: {mlflow_hint}"), soft_wrap=True)
    if record is None:
        console.print(_INTERRUPTED, soft_wrap=True)


def summary_lines(run: RunRecord, folder: StoredPath) -> list[str]:
    lines, files = [], RunFolder(folder)
    if len(run.trials) > _RANKED:
        lines.append(f"... and {len(run.trials) - _RANKED} more in {near(files.result)}")
    for trial in run.trials:
        if trial.status == "failed" and files.trial(trial.id).error.is_file():
            lines.append(f"{trial.id} failed; the traceback is in {near(files.trial(trial.id).error)}")
    lines += filter(None, [describe_left_behind(run)])
    lines += _standings(run)
    if run.status == "finished" and files.report.is_file():
        winner = (
            f"; the winning file is {near(folder / WINNER_FILE)}"
            if run.kind == "sweep" and run.best_trial
            else ""
        )
        lines.append(f"Report: {near(files.report)}{winner}")
    if run.best is not None and (score := run.shown_score(run.best)) is not None:
        others = {run.baseline_name: run.baseline, "step 0": run.best.initial or {}}
        against = "; ".join(
            f"{name} {format_score(other)}, {format_difference(score, other, run.mode)}"
            for name, scores in others.items()
            if (other := scores.get(run.metric)) is not None and not math.isnan(other)
        )
        when = "" if run.shipped_scores(run.best) else f" at step {run.shown_scores(run.best)['step']}"
        best = f"Best: {run.best_trial}, {run.metric} {format_score(score)}{when}"
        lines.append(best + (against and f" ({against})"))
    lines += tested_lines(run)
    if (weights := run.best_weights(folder)) is not None:
        assert run.best is not None
        step, last = run.shipped_step(run.best), run.best.steps
        remark = ""
        if run.shipped_role(run.best) == "best" and step != last:
            remark = f" `--weights last` gives step {last}."
        elif run.best.last and not run.shipped_scores(run.best):
            remark = " That step was not validated: `raysr eval` scores it."
        lines += [f"The run folder gives the weights of step {step}.{remark}", f"Weights: {near(weights)}"]
    if run.status == "interrupted":
        lines.append(_INTERRUPTED)
    return [printable(line) for line in lines]


def _standings(run: RunRecord) -> list[str]:
    lines = []
    for setting in run.settings[:_RANKED]:
        names = short_keys(list(setting.params))
        values = "".join(f" {names[key]}={format_value(value)}" for key, value in setting.params.items())
        spread = f"{format_score(setting.mean)} +/- {format_score(setting.deviation)}"
        tests = "".join(
            f", test {marked_test(run, score)} {over_seeds(run, setting, score)}"
            for score in leading_scores(run)
        )
        lines.append(f"Over {len(setting.trials)} seed(s): {marked(run, run.metric)} {spread}{tests}{values}")
    for each in run.pareto[:_RANKED]:
        scores = ", ".join(f"{name} {format_score(score)}" for name, score in each.scores.items())
        lines.append(f"Pareto front: {each.weights}, step {each.step}: {scores}")
    return lines
