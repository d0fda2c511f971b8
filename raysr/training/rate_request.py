"""Which of a trial's rates the command has given."""

from typing import Any

from raysr.config.composition import split_key, under_any
from raysr.config.fields import sections_in
from raysr.config.reader import value_at
from raysr.records.settings import Settings
from raysr.training.interface.style import Style
from raysr.training.optim.continuing import RateRequest
from raysr.training.options import RunOptions
from raysr.training.setup import TrialExperiment


def rate_request(experiment: TrialExperiment, style: Style[Any], options: RunOptions) -> RateRequest:
    document, tune = experiment.document, style.config.tune if options.sweep else None
    keys = {id(section): f"{key}.lr" for key, section in sections_in(style.config)}
    overridden, swept = [], []
    for optimizer in style.components.optimizers:
        if (key := keys.get(id(optimizer.config))) is None:  # the style has made up the section itself
            continue
        path = split_key(experiment.values, key)
        if value_at(document.values, path) is None:
            continue
        if tune and under_any(key, tune.space):
            swept.append(optimizer.name)
        elif _is_override_of(document.locate(path), path):
            overridden.append(optimizer.name)
    settings = Settings.find(experiment.run_folder) if options.resume_from else None
    return RateRequest(
        overridden,
        swept,
        scales=bool(tune and tune.scheduler.type == "pbt"),
        forks_scale=bool(settings and settings.defaults == 1),
    )


def _is_override_of(origin: str, path: tuple[str, ...]) -> bool:
    """An override of any key can be the origin of its whole section, as it is in a translated file."""
    return origin.startswith("override") and (path[-1] in origin or origin.endswith(path[-2]))
