"""Tune's `ResultGrid`, with the scores and the winner that the run folder has."""

from pandas import DataFrame
from ray import tune

from raysr.launch.backends.cluster import ray_internals
from raysr.launch.backends.cluster.trial_proxy import TRIAL_KEY
from raysr.records.result import RunRecord


class RankedGrid(tune.ResultGrid):
    """Each result has the scores of the weights that its trial gives, where Tune's has the latest."""

    def __init__(self, grid: tune.ResultGrid, record: RunRecord) -> None:
        analysis = ray_internals.analysis_of(grid)
        self._record = record
        self._names = [trial.config[TRIAL_KEY] for trial in analysis.trials]
        self._shown = {trial.id: record.shown_scores(trial) for trial in record.trials}
        for name, trial in zip(self._names, analysis.trials, strict=True):
            for key, value in self._shown.get(name, {}).items():
                if value is not None and key in trial.metric_analysis:
                    trial.last_result[key] = trial.metric_analysis[key]["last"] = value
        super().__init__(analysis)

    def get_dataframe(self, filter_metric: str | None = None, filter_mode: str | None = None) -> DataFrame:
        table = super().get_dataframe(filter_metric, filter_mode)
        if filter_metric or filter_mode or table.empty:
            return table
        rows = table.to_dict("records")
        return DataFrame([row | self._shown.get(row[f"config/{TRIAL_KEY}"], {}) for row in rows])

    def get_best_result(
        self,
        metric: str | None = None,
        mode: str | None = None,
        scope: str = "last",
        filter_nan_and_inf: bool = True,
    ) -> tune.Result:
        """By the sweep's own score this is its winner, which a lucky seed or a stopped GAN is not."""
        record = self._record
        own = metric in (None, record.metric) and mode in (None, record.mode) and scope == "last"
        if own and record.best_trial in self._names:
            return self[self._names.index(record.best_trial)]
        return super().get_best_result(metric, mode, scope, filter_nan_and_inf)
