"""Which of a trial's rates the command has given."""

from typing import Any

from raysr.config.composition import split_key, under_any
from raysr.config.fields import sections_in
from raysr.config.reader import value_at
from raysr.records.settings import Settings
from raysr.training.interface.style import Style
from raysr.training.optim.continuing import RateRequest
from raysr.training.optim.optimizers import OptimizerConfig
from raysr.training.options import TrialOptions
from raysr.training.setup import TrialExperiment


def rate_request(experiment: TrialExperiment, style: Style[Any], options: TrialOptions) -> RateRequest:
    tune = style.config.tune if options.run.sweep else None
    keys = {id(section): f"{key}.lr" for key, section in sections_in(style.config)}
    overridden, swept = [], []
    for optimizer in style.components.optimizers:
        key = keys.get(id(optimizer.config))  # None where the style has made up the section itself
        if key is None or not _is_written(experiment, key):
            continue
        if tune and under_any(key, tune.space):
            swept.append(optimizer.name)
        elif key in options.given_rates:
            overridden.append(optimizer.name)
    settings = Settings.find(experiment.run_folder) if options.run.resume_from else None
    return RateRequest(
        overridden,
        swept,
        scales=bool(tune and tune.scheduler.type == "pbt"),
        forks_scale=bool(settings and not settings.forks_restart_schedules),
    )


def overridden_rates(experiment: TrialExperiment) -> set[str]:
    """The key of each `lr` that an override sets."""
    sections = sections_in(experiment.config)
    keys = (f"{key}.lr" for key, section in sections if isinstance(section, OptimizerConfig))
    return {key for key in keys if _is_written(experiment, key) and _is_override(experiment, key)}


def _is_written(experiment: TrialExperiment, key: str) -> bool:
    return value_at(experiment.document.values, split_key(experiment.values, key)) is not None


def _is_override(experiment: TrialExperiment, key: str) -> bool:
    """An override of any key can be the origin of its whole section, as it is in a translated file."""
    path = split_key(experiment.values, key)
    origin = experiment.document.locate(path)
    return origin.startswith("override") and (path[-1] in origin or origin.endswith(path[-2]))
