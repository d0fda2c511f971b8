"""`trials.csv` and `best.yml`."""

import json
from typing import Any

import yaml

from raysr.config.composition import flatten
from raysr.experiment.trial_file import with_trial, without_sweep
from raysr.records.folder import RunFolder
from raysr.records.result import RunRecord
from raysr.redaction import redact_values
from raysr.storage.csv_files import csv_text
from raysr.views.marks import exposed_sets
from raysr.views.report.study import Study

_LONGEST_NAME = 95


def trial_rows(run: RunRecord) -> list[dict[str, Any]]:
    """One for each trial, best first. Its first score is that of the file under `weights`."""
    rows, excludes = [], any(trial.excluded for trial in run.trials)
    for trial in run.ranking():
        row: dict[str, Any] = {"trial": trial.id, "status": trial.status, "steps": trial.steps}
        params = redact_values(run.shipped_params(trial))
        row |= {run.metric: run.shipped_score(trial)} | params
        # A mapping's values have columns of their own too, so that they can be sorted and plotted.
        row = row | flatten(params) | row
        if excludes:
            row["excluded"] = trial.excluded
        for role, summary in (("best", trial.best), ("last", trial.last)):
            row |= {
                f"{role}/{key}": value
                for key, value in (summary or {}).items()
                if "/" in key or key == "step"
            }
        row |= {f"test/{key}": value for key, value in trial.test.items()}
        for setting in run.settings:
            if trial.id in setting.trials:
                row |= {"mean": setting.mean, "deviation": setting.deviation}
        if run.objectives:
            row["pareto"] = any(candidate.trial == trial.id for candidate in run.pareto)
        row |= {f"{way}_on": " ".join(names) for way, names in exposed_sets(run, trial).items() if names}
        rows.append(row | {"weights": run.shipped_weights(trial), "error": trial.error})
    return rows


def trials_csv(run: RunRecord) -> bytes:
    rows = trial_rows(run)
    columns = list(dict.fromkeys(column for row in rows for column in row))
    cells = ([row.get(column) for column in columns] for row in rows)
    return csv_text([columns, *cells]).encode(errors="backslashreplace")


def best_yml(study: Study) -> bytes | None:
    """None while no trial has a score."""
    run, best = study.record, study.record.best
    if best is None:
        return None
    changes = {"name": f"{run.name[:_LONGEST_NAME]}-best", **redact_values(run.shipped_params(best))}
    values = without_sweep(with_trial(study.file, RunFolder(study.folder).trial(best.id), changes), run)
    score = run.shipped_score(best)
    scored = "" if score is None else f": {run.metric} {score:.6g}"
    notes = [f"The values of {best.id}, the best of the sweep {run.name}{scored}."]
    if best.lineage:
        notes.append(
            "It came from a population, where values change on the way; these are those of its weights."
        )
    if "***" in json.dumps(values):
        notes.append("Secrets are masked as ***. Put them back, or write ${env:NAME} in their place.")
    text = "".join(f"# {note}\n" for note in notes) + yaml.safe_dump(
        values, sort_keys=False, allow_unicode=True
    )
    return text.encode()
