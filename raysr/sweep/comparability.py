"""What only a worker can tell: that its trial is scored, and compared, as the others were."""

from collections.abc import Collection

from raysr.config.composition import under_any
from raysr.config.marks import Mark
from raysr.config.search import TuneConfig
from raysr.experiment.load import Experiment
from raysr.records.reports import Started
from raysr.records.result import RunRecord
from raysr.records.scores import metric_fingerprints
from raysr.records.trial import summarise
from raysr.sweep import schedulers
from raysr.sweep.plan import changed_scoring, scored_unlike


class Comparability:
    """Holds each trial that starts against the earlier ones. Keeps `baseline` and `facts` of the record."""

    def __init__(
        self, experiment: Experiment, record: RunRecord, tune: TuneConfig, swept: Collection[str]
    ) -> None:
        self._experiment = experiment
        self._record = record
        self._same_scoring = tune.same_scoring
        deciding = (*experiment.config.marked(Mark.SCORING), "data")
        self._sweeps_data = any(under_any(key, deciding) for key in swept)
        scored = any(trial.last or trial.best for trial in record.included)
        self._protocol_is_fixed = scored and (tune.same_scoring or not self._sweeps_data)
        self._round_steps: dict[tuple[int, ...], str] = {}

    def check_scoring(self, name: str, started: Started, *, is_first: bool) -> None:
        record = self._record
        differs = record.kind == "sweep" and record.scored_otherwise(started.facts)
        if differs and self._protocol_is_fixed:
            if self._sweeps_data:
                raise self._experiment.locate(scored_unlike(name, record.facts, started.facts))
            raise changed_scoring(record, started.facts, self._experiment.run_folder)
        self._protocol_is_fixed |= self._same_scoring
        # A metric may have been added or removed since the first trial ended.
        renewed = metric_fingerprints(record.facts) != metric_fingerprints(started.facts)
        if not record.baseline or is_first or renewed or (differs and self._same_scoring):
            record.baseline, record.facts = summarise(started.baseline), started.facts

    def check_rounds(self, name: str, in_steps: Experiment) -> None:
        rounds = {schedulers.round_steps(in_steps): name}
        if self._round_steps and rounds.keys() != self._round_steps.keys():
            raise self._experiment.locate(schedulers.unequal_rounds(self._round_steps | rounds))
        self._round_steps = self._round_steps or rounds
