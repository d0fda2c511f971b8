"""Running a file's stages in order. Each is an ordinary run, which knows nothing of the others."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Protocol

from raysr.config.stages import Stage, StageFile
from raysr.errors import RunError
from raysr.experiment.load import StagedExperiment
from raysr.launch.run import RunOptions, check_lasting, open_driver
from raysr.launch.stage_folders import StageFolders, as_trained
from raysr.records.result import RunRecord
from raysr.records.stage_list import is_staged
from raysr.records.stages import StagedRun, read_record
from raysr.records.vacancy import check_vacant
from raysr.storage.lock import locked
from raysr.storage.paths import near
from raysr.system.notices import forwarding_logs
from raysr.system.output import harmless_output
from raysr.views.report.stages_report import report_stages

log = logging.getLogger(__name__)


class StageRunner(Protocol):
    """Where stages train: in this process, or on Ray."""

    def rehearse(self, experiment: StagedExperiment, settled: Mapping[str, StageFile]) -> None:
        """`rehearse_stages`, with the devices and the data that training will have."""

    def run(self, options: RunOptions) -> RunRecord:
        """Run or continue one stage."""


def run_stages(options: RunOptions, experiment: StagedExperiment, runner: StageRunner) -> StagedRun:
    """It stops at the first stage that fails or is interrupted, and the same call goes on there."""
    folder = experiment.run_folder
    with harmless_output(), forwarding_logs(options.show), ExitStack() as held:
        with experiment.locating_errors():
            check_lasting(folder)
            check_vacant(folder, experiment.stages)
            if continuing := is_staged(folder):
                held.enter_context(locked(folder, options.stop.ask))
        folders = StageFolders(options, experiment)
        settled = folders.settled()
        waiting = [stage for stage in experiment.stages.values() if stage.name not in settled]
        if len(waiting) > 1:  # the next one to train checks itself
            log.info("Checking the stages %s before any trains.", ", ".join(stage.name for stage in waiting))
            runner.rehearse(experiment, settled)
        if not continuing:  # only now, so that bad input leaves no folder behind
            with experiment.locating_errors():
                held.enter_context(locked(folder, options.stop.ask))
            folders = StageFolders(options, experiment)
            settled = folders.settled()
        folders.list.write(folder)
        for name in folders.left_out:
            log.warning(
                "The file no longer has the stage '%s'. %s stays as it is.", name, near(folder / name)
            )
        for stage in experiment.stages.values():
            if options.stop:
                break
            # Each stage says its own notes, though an earlier one had the same words.
            with experiment.naming_stage(stage.name), forwarding_logs(options.show, forget=True):
                file = experiment.compose(stage, settled)
                if stage.name in settled:
                    _catch_up(folders.options_for(stage, file))
                    continue
                record = _train(stage, file, folders, runner)
                if record.status != "finished":
                    break
                if record.best is not None:
                    settled[stage.name] = as_trained(file.won_by(record.shipped_params(record.best)))
                elif any(stage.name in later.needs for later in waiting):
                    raise RunError("no trial has a score, so later stages have nothing to start from")
            if not options.stop and stage is not waiting[-1]:
                report_stages(folder)
        if not options.stop:
            report_stages(folder)
        return StagedRun.read(folder)


def _catch_up(options: RunOptions) -> None:
    """Mend a finished stage's weights, follow a move, and send MLflow what it lacks."""
    log.info("Stage '%s' has finished already.", options.experiment.name)
    with open_driver(replace(options, listeners=[]), data_is_here=False, finished=True):
        pass


def _train(stage: Stage, file: StageFile, folders: StageFolders, runner: StageRunner) -> RunRecord:
    options = folders.options_for(stage, file)
    names = folders.list.stages
    place = f"Stage {names.index(stage.name) + 1} of {len(names)} is '{stage.name}'."
    log.info("%s", " ".join([place, *file.notes]))
    if stage.best_of:
        search = read_record(folders.folder / stage.best_of)
        if search and search.kind == "sweep":
            log.info("The winner of '%s' is %s.", stage.best_of, search.best_trial)
        else:
            log.warning("'%s' ran as no sweep, so its best settings are the file's own.", stage.best_of)
    folders.start_of(stage, file).write(file.folder)
    return runner.run(options)
