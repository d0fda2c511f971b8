"""A run goes on under the defaults that it began with, whatever a later raysr prefers."""

import json
import logging

from raysr.config.composition import override, split_key
from raysr.config.reader import value_at
from raysr.experiment import Experiment, StagedExperiment, from_document
from raysr.runs.folder import has_learned
from raysr.runs.record import Settings
from raysr.runs.stages import read_record
from raysr.storage.migrate import DEFAULTS, Content, former_defaults
from raysr.storage.paths import near
from raysr.storage.stages import StageList, is_staged

log = logging.getLogger(__name__)


def as_begun(experiment: Experiment) -> Experiment:
    """The experiment, with the defaults of its stored run for the keys that the file does not set."""
    folder = experiment.run_folder
    if isinstance(experiment, StagedExperiment):
        listed = StageList.read(folder).defaults if is_staged(folder) else {}
        kept = {
            f"stages.{name}.{key}": value
            for name, stage in experiment.experiments.items()
            for key, value in _kept(stage, listed.get(name)).items()
        }
    else:
        kept = _kept(experiment)
    if not kept:
        return experiment
    listing = ", ".join(f"{key}={json.dumps(value)}" for key, value in kept.items())
    log.info("%s began with an earlier raysr, and keeps its defaults: %s", near(folder), listing)
    changes = [(key, value, f"the defaults that {folder} began with") for key, value in kept.items()]
    return from_document(override(experiment.document, changes), experiment.folder)


def _kept(experiment: Experiment, version: int | None = None) -> Content:
    if version is None:
        folder = experiment.run_folder
        version = Settings.read(folder).defaults if has_learned(read_record(folder), folder) else DEFAULTS
    written = experiment.document.values
    former = former_defaults(version, experiment.values)
    return {key: value for key, value in former.items() if value_at(written, split_key(written, key)) is None}
