"""What every way of running shares: checks first, then the folder, the record and MLflow."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial

from raysr.errors import InputError
from raysr.experiment import Experiment
from raysr.launch.inputs import check_continuation, check_inputs
from raysr.process.notices import forwarding_logs
from raysr.process.signals import StopRequest
from raysr.reporting.reporter import Reporter
from raysr.runs.folder import open_record
from raysr.runs.listener import Listener
from raysr.runs.plan import plan_trials
from raysr.runs.recorder import Recorder
from raysr.storage.lock import locked
from raysr.storage.paths import StoredPath
from raysr.sweep.population import check_scheduling
from raysr.tracking.store import how_to_open, resolve_uri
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
    listeners: Sequence[Listener] = ()
    stop: StopRequest = field(default_factory=StopRequest)
    source_tags: dict[str, str] | None = None
    """The git commit, where the code was packed on another machine."""

    def __post_init__(self) -> None:
        self.sweep = self.sweep and self.experiment.config.tune is not None
        self.address = self.address or os.environ.get("RAY_ADDRESS") or None

    def tracking_uri(self) -> str | None:
        config = self.experiment.config
        return resolve_uri(config.tracking.uri, config.output) if config.tracking.enabled else None

    def mlflow_hint(self) -> str | None:
        uri = self.tracking_uri()
        return how_to_open(uri, StoredPath(self.experiment.config.output)) if uri else None


@contextmanager
def recording(launch: RunOptions, *, data_is_here: bool) -> Iterator[Recorder]:
    """The run's recorder. However the block ends, `result.json` and MLflow get a true final status."""
    experiment, folder = launch.experiment, launch.experiment.run_folder
    early: list[str] = []
    with experiment.locating_errors():
        _check_lasting(folder)
        uri = launch.tracking_uri()
        say = partial(_say_once, said=early, listeners=launch.listeners)
        with forwarding_logs(say):
            plan = plan_trials(experiment, sweep=launch.sweep)
            if launch.sweep:
                check_scheduling(experiment, plan)
            continuing = (folder / "result.json").is_file()
            if data_is_here and not continuing:  # so that bad input leaves no folder behind
                check_inputs(experiment, plan, launch.resume_from)
        with _claimed(launch, say):
            with forwarding_logs(say):
                opening = open_record(
                    experiment,
                    "sweep" if launch.sweep else "single",
                    plan,
                    accept_changes=launch.accept_changes,
                    resume_from=launch.resume_from,
                )
                recorder = Recorder(experiment, opening.record, plan, opening.resume_from)
                if data_is_here and continuing and recorder.remaining:
                    check_continuation(experiment, plan, opening, recorder.remaining)
            opening.write(experiment)
            for text in early:
                recorder.notice(text)  # nobody listens yet: this only keeps workers from repeating it
            with forwarding_logs(recorder.notice), _tracking(uri, recorder, launch) as trackers:
                recorder.begin([*launch.listeners, Reporter(folder, recorder.notice), *trackers])
                broken = True
                try:
                    yield recorder
                    _raise_if_set(recorder.input_error)
                    broken = False
                except KeyboardInterrupt:
                    broken = False
                    raise
                finally:
                    recorder.end(broken=broken)
            for trial in recorder.record.trials:
                if trial.pruned:
                    delete_checkpoints(folder / trial.id)


def _check_lasting(folder: StoredPath) -> None:
    if folder.local is not None and {"runtime_resources", "working_dir_files"} <= set(folder.local.parts):
        raise InputError(
            f"{folder} lies in the job's temporary folder, which Ray deletes. Use output=s3://bucket/runs, "
            "or an absolute path on a disk that all nodes share.",
            key="output",
        )


@contextmanager
def _claimed(launch: RunOptions, say: Callable[[str], None]) -> Iterator[None]:
    with ExitStack() as stack:
        with forwarding_logs(say):
            stack.enter_context(locked(launch.experiment.run_folder, launch.stop.ask))
        yield


def _raise_if_set(error: InputError | None) -> None:
    if error is not None:
        raise error


def _say_once(text: str, said: list[str], listeners: Sequence[Listener]) -> None:
    if text not in said:
        said.append(text)
        for listener in listeners:
            listener.notice(text)


@contextmanager
def _tracking(uri: str | None, recorder: Recorder, launch: RunOptions) -> Iterator[list[Listener]]:
    if uri is None:
        yield []
        return
    tracker = Tracker(recorder.experiment, uri, recorder.set_mlflow_run_id, launch.source_tags)
    tracker.start()
    try:
        yield [tracker]
    finally:
        tracker.close()
        recorder.save()
