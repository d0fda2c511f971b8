"""A run goes on with the keys that it pins, such as the defaults that it began with."""

import logging
from typing import Any

from raysr.config.composition import override, split_key
from raysr.config.reader import value_at
from raysr.experiment.load import Experiment
from raysr.launch.opening.folder import has_learned
from raysr.records.result import RunRecord
from raysr.records.settings import Pins, Settings, stage_pins
from raysr.records.stages import StageList
from raysr.storage.paths import near

log = logging.getLogger(__name__)


def as_begun(experiment: Experiment) -> Experiment:
    """The experiment, with the values that its stored run pins for the keys that the file does not set."""
    folder = experiment.run_folder
    listed = StageList.find(folder)
    kept: dict[str, Any] = {}
    for name, stage in experiment.experiments.items():
        place = f"stages.{name}." if experiment.has_stages else ""
        version = listed.defaults.get(name) if listed else None
        kept |= {place + key: value for key, value in _kept(stage, version).items()}
        if experiment.stages[name].source and stage.config.tune:
            written = experiment.document.values["stages"].get(name) or {}
            kept |= {place + key: value for key, value in stage_pins(version).items() if key not in written}
    if not kept:
        return experiment
    log.info(
        "%s keeps its defaults, which a new run would not get. Its experiment.yml has them.", near(folder)
    )
    changes = [(key, value, f"the defaults that {folder} began with") for key, value in kept.items()]
    return Experiment(override(experiment.document, changes), experiment.folder, source=experiment.source)


def _kept(experiment: Experiment, version: int | None) -> dict[str, Any]:
    folder, document, values = experiment.run_folder, experiment.document, experiment.values
    pins = Pins.of(values, Settings.find(folder), version)
    if any(pins) and not has_learned(RunRecord.find(folder), folder):  # its settings bind it to nothing yet
        pins = Pins.of(values, None, version)
    kept: dict[str, Any] = {}
    for key, value in pins.defaults.items():
        path = split_key(values, key)
        if value_at(document.values, path) is not None:
            continue
        if isinstance(value_at(document.values, path[:-1]), str):  # a short form has no room for the key
            kept.setdefault(".".join(path[:-1]), value_at(experiment.written_values, path[:-1]))
        kept[key] = value
    if document.is_translation:
        # Not `locate`: an override of any key of `train` can be the origin of that whole section.
        overridden = {path[:2] for path, origin in document.origins.items() if origin.startswith("override")}
        for key, value in pins.translated.items():
            path = split_key(values, key)
            if value != value_at(values, path) and path not in overridden:
                kept[key] = value
    return kept
