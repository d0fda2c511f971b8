"""What every way of running shares: checks first, then the folder, the record and MLflow."""

import logging
import os
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace

from raysr.errors import InputError, RunError
from raysr.experiment.load import Experiment, StagedExperiment
from raysr.launch.driver import Driver
from raysr.launch.inputs import check_continuation, check_inputs
from raysr.launch.opening.changes import DataReader, Inputs, compare_inputs, read_data
from raysr.launch.opening.defaults import as_begun
from raysr.launch.opening.fingerprints import ChangedInputs, CodeFingerprint
from raysr.launch.opening.folder import Opening, open_record
from raysr.launch.opening.repair import repair_weights
from raysr.models.trust import remember_run
from raysr.records.listener import Listener
from raysr.records.result import RunRecord
from raysr.records.stage_list import is_staged
from raysr.records.vacancy import check_vacant
from raysr.storage.lock import locked
from raysr.storage.paths import StoredPath, near
from raysr.sweep.plan import Plan
from raysr.sweep.schedulers import checked_plan
from raysr.sweep.state import Sweep
from raysr.system.notices import forwarding_logs, notes_so_far
from raysr.system.output import harmless_output
from raysr.system.signals import StopRequest
from raysr.tracking.naming import StageOf
from raysr.tracking.store import default_uri, how_to_open, tracking_uri
from raysr.tracking.tracker import Tracker
from raysr.training.checkpoint.files import delete_checkpoints
from raysr.training.interface.callbacks import Callback
from raysr.views.live.run_log import RunLog
from raysr.views.live.terminal import make_display
from raysr.views.report.reporter import Reporter

log = logging.getLogger(__name__)


@dataclass
class RunOptions:
    """The options of one `train` or `tune` command."""

    experiment: Experiment
    sweep: bool = True
    """False runs the file's own values once, whatever `tune:` says."""
    address: str | None = None
    accept_changes: bool = False
    resume_from: StoredPath | None = None
    listeners: Sequence[Listener] = field(default_factory=lambda: [make_display()])
    stop: StopRequest = field(default_factory=StopRequest)
    source_tags: dict[str, str] | None = None
    """The git commit, where the code was packed on another machine."""
    stage_of: StageOf | None = None
    """Set where the experiment is one stage of a larger run, whose MLflow store it shares."""
    callbacks: Mapping[str, Callback] = field(default_factory=dict)
    """Those that were given from Python, beside the file's."""
    read_data: DataReader = read_data
    first_code: CodeFingerprint = field(default_factory=CodeFingerprint)
    """The user's code as it was when the command began, which a later stage may no longer find on disk."""

    def __post_init__(self) -> None:
        self.experiment.check_variables("output", "tracking")
        self._check_tracking()  # before the first look at remote storage
        self.experiment = as_begun(self.experiment)
        if not self.first_code.files:
            self.first_code = CodeFingerprint.of(self.experiment)
        if self.sweep:
            self.experiment.check_sweep()
        self.sweep = self.sweep and self.experiment.has_sweep
        self.address = self.address or os.environ.get("RAY_ADDRESS") or None

    def _check_tracking(self) -> None:
        experiment = self.experiment
        if isinstance(experiment, StagedExperiment):
            for name, stage in experiment.experiments.items():
                with experiment.naming_stage(name), stage.locating_errors():
                    tracking_uri(stage.config, self.output)
        else:
            with experiment.locating_errors():
                self.tracking_uri()

    def show(self, text: str) -> None:
        for listener in self.listeners:
            listener.notice(text)

    @property
    def output(self) -> str:
        """The folder of MLflow's default store."""
        return self.stage_of.output if self.stage_of else self.experiment.config.output

    def tracking_uri(self) -> str | None:
        return tracking_uri(self.experiment.config, self.output)

    def mlflow_hint(self) -> str | None:
        uri = self.tracking_uri()
        return how_to_open(uri, StoredPath(self.output)) if uri else None

    def open_record(self, plan: Plan, *, finished: bool = False) -> Opening:
        """It writes nothing."""
        uri, renamed = self.tracking_uri(), self.stage_of is not None and self.stage_of.renamed
        return open_record(
            self.experiment,
            "sweep" if self.sweep else "single",
            plan,
            accept_changes=self.accept_changes,
            resume_from=self.resume_from,
            shared_store=renamed or uri not in (None, default_uri(self.output)),
            finished=finished,
        )

    def compare_inputs(self, record: RunRecord) -> Inputs:
        """It writes nothing."""
        files = CodeFingerprint.of(self.experiment).files
        code = CodeFingerprint(files={name: self.first_code.files.get(name, files[name]) for name in files})
        return compare_inputs(self.experiment, record, code, self.read_data, accepting=self.accept_changes)


@contextmanager
def open_driver(options: RunOptions, *, data_is_here: bool, finished: bool = False) -> Iterator[Driver]:
    """Check the input and take the run folder. However the block ends, the run gets a true final status.

    A run that is known to be `finished` does not try its failed trials again.
    """
    experiment, folder = options.experiment, options.experiment.run_folder

    listeners = [*options.listeners, Reporter(folder)]

    def show(text: str) -> None:
        for listener in listeners:
            listener.notice(text)

    with harmless_output(), experiment.locating_errors(), forwarding_logs(show):
        check_lasting(folder)
        uri = options.tracking_uri()
        plan = checked_plan(experiment, sweep=options.sweep)
        if is_staged(folder):
            message = f"{folder} holds a run in stages, and this file has none. Give it another `name`."
            raise InputError(message, key="name")
        check_vacant(folder)
        continuing = (folder / "result.json").is_file()
        if data_is_here and not continuing:  # so that bad input leaves no folder behind
            check_inputs(experiment, plan, options.resume_from)
        with locked(folder, options.stop.ask):
            opening = options.open_record(plan, finished=finished)
            inputs = options.compare_inputs(opening.record)
            if inputs.changes:
                opening = _accepting(inputs.changes, opening, options, finished=finished)
            sweep = Sweep(experiment, opening.record, opening.plan)
            if finished:
                sweep.remaining, sweep.record.status = {}, "finished"
            if data_is_here and continuing and sweep.remaining:
                check_continuation(experiment, opening, sweep.remaining)
            repair_weights(experiment, opening.record)
            opening.write(experiment)
            inputs.write(folder)
            remember_run(experiment, opening.record.id)
            driver = Driver(sweep, options.stop, opening.resume_from)
            driver.callbacks = options.callbacks
            with (
                _logging(folder, listeners) if sweep.remaining else nullcontext(),
                _tracking(uri, driver, options) as trackers,
                driver.running([*listeners, *trackers]),
            ):
                yield driver
            for trial in sweep.record.trials:
                if trial.pruned:  # only now, since MLflow was still reading them
                    delete_checkpoints(folder / trial.id)


def _accepting(changes: list[str], opening: Opening, options: RunOptions, *, finished: bool) -> Opening:
    folder = options.experiment.run_folder
    if not options.accept_changes:
        raise ChangedInputs(folder, changes)
    for change in changes:
        log.warning("Accepted for %s: %s", near(folder), change)
    if not finished:
        opening.record.reopen_trials()
    return replace(opening, changed=True)


def check_lasting(folder: StoredPath) -> None:
    if folder.local is not None and {"runtime_resources", "working_dir_files"} <= set(folder.local.parts):
        raise InputError(
            f"{folder} lies in the job's temporary folder, which Ray deletes. Use output=s3://bucket/runs, "
            "or an absolute path on a disk that all nodes share.",
            key="output",
        )


@contextmanager
def _logging(folder: StoredPath, listeners: list[Listener]) -> Iterator[None]:
    listeners.append(run_log := RunLog(folder, list(notes_so_far().values())))
    try:
        yield
    except Exception as error:
        expected = isinstance(error, InputError | RunError)
        run_log.say(f"error: {error}" if expected else traceback.format_exc())
        raise
    finally:
        run_log.flush()


@contextmanager
def _tracking(uri: str | None, driver: Driver, options: RunOptions) -> Iterator[list[Listener]]:
    if uri is None:
        yield []
        return
    tracker = Tracker(
        options.experiment, uri, driver.set_mlflow_run_id, options.source_tags, stage_of=options.stage_of
    )
    tracker.start()
    try:
        yield [tracker]
    finally:
        tracker.close()
        driver.save()
