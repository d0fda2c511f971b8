"""Holding a file's stages against what their folders have learned, before anything is trained."""

import json
from contextlib import suppress
from dataclasses import replace

from raysr.config.composition import flatten, under_any
from raysr.config.marks import Mark
from raysr.config.staged_file import EndedTrial, StageFile
from raysr.config.stages import Stage
from raysr.errors import InputError
from raysr.launch.command import Command, check_folder
from raysr.launch.opening.folder import ChangedFile, has_learned, stop_is_lifted
from raysr.launch.preflight import input_changes
from raysr.records.folder import RunFolder
from raysr.records.result import RunRecord
from raysr.records.settings import Settings
from raysr.records.stages import ONLY_STAGE, DefaultWeights, StageList, StageStart
from raysr.storage.paths import StoredPath, near
from raysr.sweep.schedulers import checked_plan
from raysr.tracking.naming import StageOf
from raysr.weights.files import read_card
from raysr.weights.reference import WeightsRef


class StageFolders:
    """The folders of a run's stages, as one command finds them. It refuses a run folder that is unfit."""

    def __init__(self, command: Command) -> None:
        self._command = command
        self._experiment = experiment = command.experiment
        self.folder = folder = experiment.run_folder
        with experiment.locating_errors():
            check_folder(experiment)
        self._earlier = StageList.find(folder)
        self.list = StageList(
            name=experiment.name,
            first_name=self._first_name(),
            stages=[*experiment.stages],
            defaults=self._earlier.defaults if self._earlier else {},
        )
        # A stage in the run's own folder has no other to agree with, so opening that folder judges it.
        inner = [name for name in experiment.stages if name != ONLY_STAGE]
        self._begun = {name: record for name in inner if (record := self._learned(name))}
        listed = self._earlier.stages if self._earlier else []
        self.left_out = [name for name in listed if name not in experiment.stages and self._learned(name)]
        """Stages that have trained, and that the file no longer has."""
        self._added = [name for name in experiment.stages if name not in (*listed, *self._begun)]

    def _first_name(self) -> str:
        earlier, name = self._earlier, self._experiment.name
        output = StoredPath(self._experiment.config.output)
        is_copy = earlier and earlier.name != name and RunFolder(output / earlier.name).has_stages
        return earlier.first_name if earlier and not is_copy else name

    def _learned(self, name: str) -> RunRecord | None:
        """The stage's record, if it has saved anything. Before that, any change is fine."""
        folder = self.folder / name
        record = RunRecord.find(folder)
        return record if has_learned(record, folder) else None

    def command_for(self, stage: Stage, file: StageFile) -> Command:
        if stage.name == ONLY_STAGE:
            return self._command
        options, whole, record = self._command.options, self._experiment, self._begun.get(stage.name)
        names = list(whole.stages)
        # A copy of the whole run under another name shares the store with its original.
        renamed = record and record.output and StoredPath(record.output).name != whole.name
        place = names.index(stage.name) + 1
        resume_from = options.resume_from if place == 1 else None
        return replace(
            self._command,
            experiment=whole.experiment_of(file),
            options=replace(options, sweep=self._sweeps(stage), resume_from=resume_from),
            stage_of=StageOf(whole.name, self.list.first_name, whole.config.output, place, bool(renamed)),
            starts_from_stage=bool(file.inherited),
            inherited={*StageStart.read(file.folder).inherited} & {*self.start_of(stage, file).inherited},
        )

    def _sweeps(self, stage: Stage) -> bool:
        """`raysr train` can go on behind a sweep that has ended."""
        record, is_last = self._begun.get(stage.name), stage.name == list(self._experiment.stages)[-1]
        swept = record and record.kind == "sweep" and record.status == "finished" and not is_last
        return self._command.options.sweep or bool(swept)

    def start_of(self, stage: Stage, file: StageFile) -> StageStart:
        inherited = [key for key, _, _ in file.inherited if key.endswith(".weights")]
        paired = file.given_trials is not None and self._sweeps(stage)
        if stage.source is None or not (inherited or paired):
            return StageStart(best_of=stage.best_of)
        shipped = DefaultWeights.of(RunRecord.find(self.folder / stage.source))
        return StageStart(
            source=stage.source,
            shipped=shipped,
            best_of=stage.best_of,
            inherited=inherited,
            each_from_itself=paired,
        )

    def finished(self) -> dict[str, StageFile]:
        """The stages that are not to be trained again, each as its winner's file. Refuses what cannot be."""
        self._refuse_renaming()
        stages, finished = self._experiment.stages, dict[str, StageFile]()
        for name, record in self._begun.items():
            with self._experiment.naming_stage(name):
                file = self._file_as_it_began(stages[name], finished)
                command = self.command_for(stages[name], file)
                difference = _difference(command, record)
                later = [other for other in self._begun if name in stages[other].needs]
                if difference and later:
                    raise InputError(
                        f"it differs from the one that {file.folder} began with:{difference}\n"
                        f"'{later[0]}' has begun from it, so it cannot change. Put those values back, and "
                        f"set them in a later stage alone. {self._way_out(later[0])}"
                    )
                # As in any sweep, the same command tries failed trials again, but only in the last stage.
                retried = name == list(stages)[-1] and any(t.status == "failed" for t in record.included)
                lifted = not later and stop_is_lifted(record, command.experiment)
                ended = record.status == "finished" and not (difference or retried or lifted)
                # Under other inputs it is scored again.
                if ended and not later and command.options.accept_changes:
                    ended = not input_changes(command, record)
                if ended and record.best:
                    finished[name] = as_ended(file, record)
                else:
                    command.open_record(checked_plan(command.experiment, sweep=command.sweep))
        return finished

    def _refuse_renaming(self) -> None:
        if self.left_out and self._added and not self._command.options.accept_changes:
            old, new = self.folder / self.left_out[0], self.folder / self._added[0]
            raise InputError(
                f"{old} has trained, but the file now has '{new.name}' and no '{old.name}'. If you renamed "
                f"the stage, rename its folder to {near(new)} too. To train '{new.name}' anew, pass "
                "--accept-changes."
            )

    def _file_as_it_began(self, stage: Stage, finished: dict[str, StageFile]) -> StageFile:
        began = StageStart.read(self.folder / stage.name)
        if waiting := [name for name in stage.needs if name not in finished]:
            now = f"'{waiting[0]}', which has not finished"
        else:
            file = self._experiment.compose(stage, finished)
            start = self.start_of(stage, file)
            # A sweep that is continued as a single run, or the other way round, is refused in other words.
            same_kind = self._sweeps(stage) == (self._begun[stage.name].kind == "sweep")
            if start.shipped == began.shipped and (
                start.each_from_itself == began.each_from_itself or not same_kind
            ):
                return file
            now = _in_words(start)
        raise InputError(
            f"it began from {_in_words(began)}, but would now start from {now}. Put the stages back as they "
            f"were. {self._way_out(stage.name)}"
        )

    def _way_out(self, name: str) -> str:
        return (
            f"Or move {near(self.folder / name)} away to train it anew, or give this run a new `name`, as in "
            f"name={self._experiment.name}-2"
        )


def as_ended(file: StageFile, record: RunRecord) -> StageFile:
    """A finished stage as its winner's file, with the trials that a later stage's can go on from."""
    assert record.best is not None
    trials = {
        trial.id: EndedTrial(trial.params, file.folder / trial.id, trial.ran_in_full or trial is record.best)
        for trial in record.included
        if record.kind == "sweep"
    }
    return replace(as_trained(file.won_by(record.shipped_params(record.best))), trials=trials)


def as_trained(file: StageFile) -> StageFile:
    """The winner's file, with what its weights say of the networks that its style has not saved."""
    trial = WeightsRef.find(file.folder).trial
    assert trial is not None
    for weights in (trial.weights("last"), trial.weights("best")):
        with suppress(InputError):  # a damaged one is mended later
            card = read_card(weights)
            return replace(file, unsaved=tuple(card.unsaved if card else ()))
    return file


def _in_words(start: StageStart) -> str:
    if (shipped := start.shipped) is None:
        return "no other stage's weights"
    if start.each_from_itself:
        return f"each trial's own earlier self in '{start.source}'"
    return f"step {shipped.step} of {start.source}/{shipped.trial}"


def _difference(command: Command, record: RunRecord) -> str:
    """A line for each change that would train a stage further, or make it give other weights."""
    experiment = command.experiment
    try:
        opening = replace(command, options=replace(command.options, accept_changes=False)).open_record(
            checked_plan(experiment, sweep=command.sweep)
        )
    except ChangedFile as changed:
        return changed.listing
    # An ordinary run takes these without a word.
    watched = ["tune"] if record.kind == "sweep" else []
    opening.record.choose_best()
    if DefaultWeights.of(opening.record) != DefaultWeights.of(record):
        watched.append("train.ship")
    before, now = flatten(Settings.read(experiment.run_folder).values), flatten(experiment.values)
    return "".join(
        f"\n  {key}: {json.dumps(before.get(key))} -> {json.dumps(now.get(key))}"
        for key in before | flatten(experiment.written_values)
        if under_any(key, watched) and key not in experiment.config.marked(Mark.HOUSEKEEPING)
        if before.get(key) != now.get(key)
    )
