"""What every way of running shares: checks first, then the folder, the record and MLflow."""

import os
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

from raysr.errors import InputError, RunError
from raysr.experiment import Experiment
from raysr.launch.driver import Driver
from raysr.launch.inputs import check_continuation, check_inputs
from raysr.launch.repair import repair_weights
from raysr.process.notices import forwarding_logs, notes_so_far
from raysr.process.output import harmless_output
from raysr.process.signals import StopRequest
from raysr.reporting.reporter import Reporter
from raysr.reporting.run_log import RunLog
from raysr.reporting.terminal import make_display
from raysr.runs.folder import open_record
from raysr.runs.listener import Listener
from raysr.storage.lock import locked
from raysr.storage.paths import StoredPath
from raysr.sweep.schedulers import checked_plan
from raysr.sweep.state import Sweep
from raysr.tracking.store import default_uri, how_to_open, tracking_uri
from raysr.tracking.tracker import Tracker
from raysr.training.checkpoint.files import delete_checkpoints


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

    def __post_init__(self) -> None:
        if self.sweep:
            self.experiment.check_sweep()
        self.sweep = self.sweep and self.experiment.config.tune is not None
        self.address = self.address or os.environ.get("RAY_ADDRESS") or None

    def tracking_uri(self) -> str | None:
        return tracking_uri(self.experiment.config)

    def mlflow_hint(self) -> str | None:
        uri = self.tracking_uri()
        return how_to_open(uri, StoredPath(self.experiment.config.output)) if uri else None


@contextmanager
def open_driver(options: RunOptions, *, data_is_here: bool) -> Iterator[Driver]:
    """Check the input and take the run folder. However the block ends, the run gets a true final status."""
    experiment, folder = options.experiment, options.experiment.run_folder

    listeners = [*options.listeners, Reporter(folder)]

    def show(text: str) -> None:
        for listener in listeners:
            listener.notice(text)

    with harmless_output(), experiment.locating_errors(), forwarding_logs(show):
        _check_lasting(folder)
        uri = options.tracking_uri()
        plan = checked_plan(experiment, sweep=options.sweep)
        continuing = (folder / "result.json").is_file()
        if data_is_here and not continuing:  # so that bad input leaves no folder behind
            check_inputs(experiment, plan, options.resume_from)
        with locked(folder, options.stop.ask):
            opening = open_record(
                experiment,
                "sweep" if options.sweep else "single",
                plan,
                accept_changes=options.accept_changes,
                resume_from=options.resume_from,
                shared_store=uri not in (None, default_uri(experiment.config.output)),
            )
            sweep = Sweep(experiment, opening.record, opening.plan)
            if data_is_here and continuing and sweep.remaining:
                check_continuation(experiment, opening, sweep.remaining)
            repair_weights(experiment, opening.record)
            opening.write(experiment)
            driver = Driver(sweep, options.stop, opening.resume_from)
            with (
                _logging(folder, listeners) if sweep.remaining else nullcontext(),
                _tracking(uri, driver, options) as trackers,
                driver.running([*listeners, *trackers]),
            ):
                yield driver
            for trial in sweep.record.trials:
                if trial.pruned:  # only now, since MLflow was still reading them
                    delete_checkpoints(folder / trial.id)


def _check_lasting(folder: StoredPath) -> None:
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
    tracker = Tracker(options.experiment, uri, driver.set_mlflow_run_id, options.source_tags)
    tracker.start()
    try:
        yield [tracker]
    finally:
        tracker.close()
        driver.save()
