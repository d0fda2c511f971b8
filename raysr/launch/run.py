"""Running an experiment: its stages in order, each an ordinary run that knows nothing of the others."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial

from raysr.config.staged_file import StageFile
from raysr.config.stages import Stage
from raysr.errors import RunError
from raysr.experiment.load import Experiment
from raysr.launch.command import Backend, Command, open_driver
from raysr.launch.stages import StageFolders, as_ended
from raysr.launch.stand_ins import rehearse_ahead
from raysr.records.folder import RunFolder
from raysr.records.listener import Listener
from raysr.records.lock import locked
from raysr.records.result import RunRecord
from raysr.records.stages import ONLY_STAGE, Run
from raysr.storage.paths import near
from raysr.sweep.schedulers import check_external
from raysr.system.notices import forwarding_logs
from raysr.system.output import harmless_output
from raysr.system.signals import StopRequest
from raysr.training.options import RunOptions
from raysr.views.live.display import make_display
from raysr.views.report.reporter import report_stages

log = logging.getLogger(__name__)


def run(
    experiment: Experiment,
    backend: Backend,
    options: RunOptions | None = None,
    *,
    listeners: Sequence[Listener] | None = None,
    stop: StopRequest | None = None,
) -> Run:
    """It stops at the first stage that fails or is interrupted, and the same call goes on there."""
    listeners = [make_display()] if listeners is None else listeners
    stop = StopRequest() if stop is None else stop
    command = Command(experiment, backend, options or RunOptions(), listeners, stop)
    if command.sweep:
        check_external(command.experiment)
    if experiment.has_stages:
        outcome = _run_in_own_folders(command)
    else:
        outcome = Run(experiment.run_folder, {ONLY_STAGE: _run_stage(command)})
    if command.untested:
        listing = "".join(f"\n  {line}" for line in command.untested)
        raise RunError(
            f"all training is saved, but `data.test` could not be scored:{listing}\n"
            "Mend that, and the same command scores what is missing."
        )
    return outcome


def _run_stage(command: Command) -> RunRecord:
    with command.backend.starting(command), open_driver(command) as driver:
        if driver.sweep.remaining:
            command.backend.train(driver)
    return driver.sweep.record


def _run_in_own_folders(command: Command) -> Run:
    """Named stages each have a folder inside the run's, which is held until the last has ended."""
    experiment, folder = command.experiment, command.experiment.run_folder
    with harmless_output(), forwarding_logs(command.show), ExitStack() as held:
        if continuing := RunFolder(folder).has_stages:
            with experiment.locating_errors():
                held.enter_context(locked(folder, command.stop.ask))
        folders = StageFolders(command)
        finished = folders.finished()
        waiting = [stage for stage in experiment.stages.values() if stage.name not in finished]
        if len(waiting) > 1:  # the next one to train checks itself
            log.info("Checking the stages %s before any trains.", ", ".join(stage.name for stage in waiting))
            errand = partial(rehearse_ahead, finished=finished, sweep=command.sweep)
            command.tried.update(command.backend.run_errand(command, errand, finished))
        if not continuing:  # only now, so that bad input leaves no folder behind
            with experiment.locating_errors():
                held.enter_context(locked(folder, command.stop.ask))
            folders = StageFolders(command)
            finished = folders.finished()
        folders.list.write(folder)
        for name in folders.left_out:
            log.warning(
                "The file no longer has the stage '%s'. %s stays as it is.", name, near(folder / name)
            )
        for stage in experiment.stages.values():
            if command.stop:
                break
            # Each stage says its own notes, though an earlier one had the same words.
            with experiment.naming_stage(stage.name), forwarding_logs(command.show, forget=True):
                file = experiment.compose(stage, finished)
                if stage.name in finished:
                    _catch_up(folders.command_for(stage, file))
                    continue
                _announce(stage, file, folders)
                stage_command = folders.command_for(stage, file)
                folders.start_of(stage, file).write(file.folder)
                record = _run_stage(stage_command)
                if record.status != "finished":
                    break
                if record.best is not None:
                    finished[stage.name] = as_ended(file, record)
                elif any(stage.name in later.needs for later in waiting):
                    raise RunError("no trial has a score, so later stages have nothing to start from")
            if not command.stop and stage is not waiting[-1]:
                report_stages(folder)
        if not command.stop:
            report_stages(folder)
        return Run.read(folder)


def _catch_up(command: Command) -> None:
    """Mend a finished stage's weights, follow a move, score new test sets, and send MLflow what it lacks."""
    log.info("Stage '%s' has finished already.", command.experiment.name)
    # Only a test set can need the backend, which may refuse what the stage has trained on.
    starting = command.backend.starting(command) if command.experiment.config.test_sets() else nullcontext()
    with starting, open_driver(replace(command, listeners=[]), finished=True):
        pass


def _announce(stage: Stage, file: StageFile, folders: StageFolders) -> None:
    names = folders.list.stages
    place = f"Stage {names.index(stage.name) + 1} of {len(names)} is '{stage.name}'."
    log.info("%s", " ".join([place, *file.notes]))
    if stage.best_of:
        search = RunRecord.find(folders.folder / stage.best_of)
        if search and search.kind == "sweep":
            log.info("The winner of '%s' is %s.", stage.best_of, search.best_trial)
        else:
            log.warning("'%s' ran as no sweep, so its best settings are the file's own.", stage.best_of)
