"""A run goes on under the defaults that it began with, whatever a later raysr prefers."""

import logging

from raysr.config.composition import override, split_key
from raysr.config.reader import value_at
from raysr.experiment.load import Experiment
from raysr.launch.opening.folder import has_learned
from raysr.records.migrate import DEFAULTS, TRANSLATED_OTHERWISE, Content, former_defaults
from raysr.records.result import RunRecord
from raysr.records.settings import Settings
from raysr.records.stages import StageList
from raysr.storage.paths import near

log = logging.getLogger(__name__)


def as_begun(experiment: Experiment) -> Experiment:
    """The experiment, with the defaults of its stored run for the keys that the file does not set."""
    folder = experiment.run_folder
    listed = StageList.find(folder)
    kept: Content = {}
    for name, stage in experiment.experiments.items():
        place = f"stages.{name}." if experiment.has_stages else ""
        version = listed.defaults.get(name) if listed else None
        kept |= {place + key: value for key, value in _kept(stage, version).items()}
    if not kept:
        return experiment
    log.info(
        "%s began with an earlier raysr, and keeps its defaults. Its experiment.yml has them.", near(folder)
    )
    changes = [(key, value, f"the defaults that {folder} began with") for key, value in kept.items()]
    return Experiment(override(experiment.document, changes), experiment.folder)


def _kept(experiment: Experiment, version: int | None) -> Content:
    folder, document = experiment.run_folder, experiment.document
    settings = Settings.read(folder) if has_learned(RunRecord.find(folder), folder) else None
    version = version or (settings.defaults if settings else DEFAULTS)
    kept: Content = {}
    for key, value in former_defaults(
        version, experiment.values, settings.values if settings else None
    ).items():
        path = split_key(experiment.values, key)
        if value_at(document.values, path) is not None:
            continue
        if isinstance(value_at(document.values, path[:-1]), str):  # a short form has no room for the key
            kept.setdefault(".".join(path[:-1]), value_at(experiment.written_values, path[:-1]))
        kept[key] = value
    if settings and version < DEFAULTS and document.is_translation:
        # Not `locate`: an override of any key of `train` can be the origin of that whole section.
        overridden = {path[:2] for path, origin in document.origins.items() if origin.startswith("override")}
        for name in TRANSLATED_OTHERWISE:
            before = settings.values["train"][name]
            if before != experiment.values["train"][name] and ("train", name) not in overridden:
                kept[f"train.{name}"] = before
    return kept
