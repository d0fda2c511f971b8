"""A run's outcome, for scripts and notebooks."""

import os
from collections import defaultdict
from collections.abc import Collection
from typing import TYPE_CHECKING

from torch import nn

from raysr.errors import InputError, suggest
from raysr.models.interface import Trust, load_model, references
from raysr.models.load import stored_path
from raysr.records.history import read_history
from raysr.records.reports import Logged, Validated
from raysr.records.stages import ONLY_STAGE, Run
from raysr.views.report.exports import trial_rows
from raysr.views.report.study import Study
from raysr.views.status import stage_table
from raysr.views.trial_table import ranking_html, trial_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class Result:
    """What `result.json` says, and where the files are. Get one from `raysr.run` or `raysr.open_run`.

    Of a run in stages, `folder`, `name` and `status` are the whole run's, and the rest is that of the last
    finished stage.
    """

    def __init__(self, run: Run, trusted: Collection[str] = ()) -> None:
        self._run = run
        self._trusted = trusted
        stage = run.default_stage()
        record = run.begun[stage]
        self._study = Study(run.folder_of(stage), record)
        weights = record.best_weights(self._study.folder)
        self.folder = str(run.folder)
        self.status: str = run.status
        self.stages = {
            name: Result(Run(run.folder / name, {ONLY_STAGE: each}), trusted)
            for name, each in run.begun.items()
            if name != ONLY_STAGE
        }
        """The result of each named stage that has begun."""
        self.name = run.folder.name if self.stages else record.name
        self.metric = record.metric
        self.baseline = record.baseline
        self.trials = record.trials
        self.best_trial = record.best_trial
        self.best_weights = str(weights) if weights else None

    def __repr__(self) -> str:
        table = stage_table(self._run).as_text() if self.stages else trial_text(self._study.record)
        return f"{self.name}: {self.status}\n{table}"

    def _repr_html_(self) -> str:
        return stage_table(self._run).as_html() if self.stages else ranking_html(self._study.record)

    def dataframe(self) -> "DataFrame":
        """The rows of `trials.csv`, best first."""
        from pandas import DataFrame

        return DataFrame(trial_rows(self._study.record))

    def history(self, trial: str | None = None) -> "DataFrame":
        """All that one trial, or each, has logged up to its last checkpoint: a row for each step.

        The columns are named as in MLflow: `loss/...`, `lr/...`, `val/<set>/<metric>` and so on.
        """
        from pandas import DataFrame

        names = [each.id for each in self.trials]
        if trial is not None and trial not in names:
            raise InputError(f"{self.name} has no trial '{trial}'. {suggest(str(trial), names)}")
        rows: list[dict[str, object]] = []
        for name in names if trial is None else [trial]:
            by_step: dict[int, dict[str, float]] = defaultdict(dict)
            for report in read_history(self._study.folder / name):
                if isinstance(report, Logged):
                    by_step[report.step] |= report.values
                elif isinstance(report, Validated):
                    by_step[report.step] |= {f"val/{key}": score for key, score in report.scores.items()}
            rows += [by_step[step] | {"trial": name, "step": step} for step in sorted(by_step)]
        return DataFrame(
            rows, columns=list(dict.fromkeys(["trial", "step", *(k for row in rows for k in row)]))
        )

    def plot(self, kind: str = "curves") -> "Figure":
        """A report's chart: `curves`, `parameters`, `importance`, `pareto`, `scores` or `losses`."""
        from raysr.views.report import charts, importance

        if kind not in charts.CHARTS:
            raise InputError(f"there is no plot '{kind}'. {suggest(kind, charts.CHARTS)}")
        if (chart := charts.draw(kind, self._study)) is None:
            needs = {
                "curves": "a saved score",
                "scores": "a saved score",
                "losses": "a checkpoint",
                "parameters": "scored trials that differ in a value",
                "importance": f"{importance.FEWEST_TRIALS} scored trials that differ in a value",
                "pareto": "two objectives in `tune.metric`, and a score",
            }
            raise InputError(f"the plot '{kind}' needs {needs[kind]}, which {self.name} lacks")
        return chart

    def best_model(self, device: str = "cpu", trust: Trust = ()) -> nn.Module:
        """In eval mode and without gradients. `trust` is as for `raysr.load_model`."""
        return load_model(self._study.folder.uri, trust=[*self._trusted, *references(trust)], device=device)


def open_run(path: str | os.PathLike[str]) -> Result:
    """Read a run's folder, local or remote, finished or not. Starts neither Ray nor MLflow."""
    return Result(Run.read(stored_path(path)))
