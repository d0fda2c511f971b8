"""What a command does on any backend: checks first, then the folder, the record and MLflow."""

import logging
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from raysr.errors import InputError, RunError
from raysr.experiment.load import Experiment
from raysr.launch.driver import Driver
from raysr.launch.held_out_sets import CheckedSets, check_test_sets, forget_outdated, score_test_sets
from raysr.launch.opening.defaults import as_begun
from raysr.launch.opening.fingerprints import CodeFingerprint
from raysr.launch.opening.folder import Opening, open_record
from raysr.launch.opening.repair import repair_weights
from raysr.launch.opening.starts import forget_unused_starts, keep_starts
from raysr.launch.preflight import DeviceFor, Preparation, Tried, prepare
from raysr.launch.provenance import Snapshot, record_start
from raysr.models.trust import remember_run
from raysr.records.folder import RunFolder, checkpoint_step
from raysr.records.listener import Listener
from raysr.records.lock import locked
from raysr.records.provenance import Provenance
from raysr.records.vacancy import check_vacant
from raysr.storage.paths import StoredPath
from raysr.sweep.plan import Plan
from raysr.sweep.schedulers import checked_plan
from raysr.system.notices import forwarding_logs, notes_so_far
from raysr.system.output import harmless_output
from raysr.system.signals import StopRequest
from raysr.tracking.naming import StageOf
from raysr.tracking.provenance import git_tags
from raysr.tracking.store import default_uri, tracking_uri
from raysr.tracking.tracker import Tracker
from raysr.training.checkpoint.files import delete_checkpoints
from raysr.training.options import RunOptions
from raysr.views.live.display import make_display
from raysr.views.live.run_log import RunLog
from raysr.views.report.reporter import Reporter

log = logging.getLogger(__name__)

T = TypeVar("T")
Errand = Callable[[Experiment, DeviceFor], T]
"""A check that the driver cannot make itself. It must be picklable, and write nothing to the run folder."""


class Backend(Protocol):
    """Where trials train: in this process, or on Ray."""

    @property
    def has_data(self) -> bool:
        """Whether this process sees the files that the trials will see."""

    def starting(self, command: "Command") -> AbstractContextManager[None]:
        """Get ready for one stage, before its folder is touched. The block holds all of that stage."""

    def run_errand(self, command: "Command", errand: Errand[T], finished: Collection[str] = ()) -> T:
        """Call the errand with the data and the devices of training. The `finished` stages need none."""

    def train(self, driver: Driver) -> None:
        """Run the trials that remain."""


@dataclass
class Command:
    """One `train` or `tune` command, or one call of `raysr.run`. Each stage gets a copy with its own file."""

    experiment: Experiment
    backend: Backend
    options: RunOptions = field(default_factory=RunOptions)
    listeners: Sequence[Listener] = field(default_factory=lambda: [make_display()])
    stop: StopRequest = field(default_factory=StopRequest)
    stage_of: StageOf | None = None
    """Set where the experiment is a named stage of a larger run, whose MLflow store it shares."""
    inherited: Collection[str] = ()
    """The keys by which such a stage began, and still begins, from an earlier one's weights."""
    starts_from_stage: bool = False
    """Whether any of its networks takes an earlier stage's weights."""
    first_code: CodeFingerprint = field(default_factory=CodeFingerprint)
    """The user's code as it was when the command began, which a later stage may no longer find on disk."""
    first_snapshot: Snapshot | None = None
    """Likewise the whole run's files and code, for its provenance."""
    tried: Tried = field(default_factory=dict)
    """The trials of all stages that were rehearsed before any stage trained."""
    untested: list[str] = field(default_factory=list)
    """Why a trial of any stage could not be scored on `data.test`. That holds up no later stage."""

    def __post_init__(self) -> None:
        self.experiment.check_variables("output", "tracking")
        for name, stage in self.experiment.experiments.items():  # before the first look at remote storage
            with self.experiment.naming_stage(name), stage.locating_errors():
                tracking_uri(stage.config, self.output)
        self.experiment = as_begun(self.experiment)
        if not self.first_code.files:
            self.first_code = CodeFingerprint.of(self.experiment)
        self.first_snapshot = self.snapshot
        if self.options.sweep:
            self.experiment.check_sweep()

    @property
    def snapshot(self) -> Snapshot:
        return self.first_snapshot or Snapshot.of(self.experiment)

    @property
    def sweep(self) -> bool:
        return self.options.sweep and self.experiment.has_sweep

    def show(self, text: str) -> None:
        for listener in self.listeners:
            listener.notice(text)

    @property
    def output(self) -> str:
        """The folder of MLflow's default store."""
        return self.stage_of.output if self.stage_of else self.experiment.config.output

    def tracking_uri(self) -> str | None:
        return tracking_uri(self.experiment.config, self.output)

    def open_record(self, plan: Plan, *, finished: bool = False) -> Opening:
        """It writes nothing."""
        uri, renamed = self.tracking_uri(), self.stage_of is not None and self.stage_of.renamed
        return open_record(
            self.experiment,
            "sweep" if self.sweep else "single",
            plan,
            accept_changes=self.options.accept_changes,
            resume_from=self.options.resume_from,
            shared_store=renamed or uri not in (None, default_uri(self.output)),
            finished=finished,
            inherited=self.inherited,
        )


@contextmanager
def open_driver(command: Command, *, finished: bool = False) -> Iterator[Driver]:
    """Check the input and take the run folder. However the block ends, the run gets a true final status.

    A run that is known to be `finished` does not try its failed trials again.
    """
    experiment, folder = command.experiment, command.experiment.run_folder

    listeners = [*command.listeners, Reporter(folder)]

    def show(text: str) -> None:
        for listener in listeners:
            listener.notice(text)

    with harmless_output(), experiment.locating_errors(), forwarding_logs(show):
        check_folder(experiment)
        uri = command.tracking_uri()
        plan = checked_plan(experiment, sweep=command.sweep)
        # A new run is checked before the lock, so that bad input leaves no folder behind.
        prepared = None if RunFolder(folder).has_record else _prepare(command, plan)
        with locked(folder, command.stop.ask):
            forget_unused_starts(folder)
            if prepared is None or RunFolder(folder).has_record:
                prepared = _prepare(command, plan, finished=finished)
            ready, test_sets = prepared
            opening, sweep = ready.opening, ready.sweep
            repair_weights(experiment, opening.record)
            provenance = Provenance.read(folder)
            opening.write(experiment, command.snapshot.file)
            keep_starts(experiment, sweep.remaining, opening.resume_from)
            ready.inputs.write(folder)
            remember_run(experiment, opening.record.id)
            command.snapshot.remember(experiment)
            recorders = record_start(command, ready, test_sets, provenance)
            driver = Driver(sweep, command.stop, ready.options, ready.tried)
            with (
                _logging(folder, listeners) if sweep.remaining else nullcontext(),
                _tracking(uri, driver, command) as trackers,
                driver.running([*listeners, *recorders, *trackers]),
            ):
                forget_outdated(driver, test_sets)
                yield driver
                command.untested += [
                    f"{folder}: {why}" for why in score_test_sets(command, driver, test_sets)
                ]
            for trial in sweep.record.trials:
                if trial.pruned:  # only now, since MLflow was still reading them
                    kept = [*map(checkpoint_step, trial.checkpoints.values())]  # what `raysr clean` spared
                    delete_checkpoints(folder / trial.id, keep=kept)


def _prepare(command: Command, plan: Plan, *, finished: bool = False) -> tuple[Preparation, CheckedSets]:
    ready = prepare(command, command.open_record(plan, finished=finished), finished=finished)
    return ready, check_test_sets(command, ready.sweep)


def check_folder(experiment: Experiment) -> None:
    """Refuses a run folder that would not last, or that holds something else."""
    folder = experiment.run_folder
    if folder.local is not None and {"runtime_resources", "working_dir_files"} <= set(folder.local.parts):
        raise InputError(
            f"{folder} lies in the job's temporary folder, which Ray deletes. Use output=s3://bucket/runs, "
            "or an absolute path on a disk that all nodes share.",
            key="output",
        )
    check_vacant(folder, experiment.stages)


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
def _tracking(uri: str | None, driver: Driver, command: Command) -> Iterator[list[Listener]]:
    if uri is None:
        yield []
        return
    tracker = Tracker(
        command.experiment,
        uri,
        driver.set_mlflow_run_id,
        git_tags(command.snapshot.source.git),
        stage_of=command.stage_of,
    )
    tracker.start()
    try:
        yield [tracker]
    finally:
        tracker.close()
        driver.save()
