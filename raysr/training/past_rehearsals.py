"""One rehearsal for all of a worker's trials that differ only in rates and weights."""

from collections.abc import Iterator
from dataclasses import replace

from raysr.config.composition import flatten
from raysr.config.domains import signature
from raysr.config.fields import sections_in
from raysr.config.parts import Part
from raysr.training.auto.memory_format import read_format_seconds
from raysr.training.auto.precision import kept_precision
from raysr.training.interface.style_config import StyleConfig
from raysr.training.options import TrialOptions
from raysr.training.rehearsal import rehearse
from raysr.training.setup import Choices, TrialSetup

# Any positive value of these takes the same path through a step. Zero can switch a part off.
_FACTORS = ("lr", "weight_decay", "momentum", "weight", "ema")


class PastRehearsals:
    """What the rehearsals of one worker have found. All ranks of a group must be given the same trials."""

    def __init__(self) -> None:
        self._choices: dict[tuple[str, str | None, str | None], Choices] = {}

    def choices_for(self, setup: TrialSetup, options: TrialOptions) -> Choices:
        """It rehearses the trial, unless one like it has passed."""
        values = _telling_values(setup)
        if (kind := (values, *_kept_choices(setup))) not in self._choices:
            rehearsal = rehearse(setup, options)
            self._choices[kind] = choices = rehearsal.choices
            # It also holds for such a trial that comes back after a pause, and has kept these choices.
            precision = rehearsal.style.components.precision
            is_auto = setup.experiment.config.train.precision == "auto"
            kept = (
                precision if is_auto else None,
                choices.memory_format if choices.format_seconds else kind[2],
            )
            self._choices.setdefault((values, *kept), replace(choices, format_seconds=None))
        return self._choices[kind]


def _factor_keys(config: StyleConfig) -> Iterator[str]:
    """Those that raysr defines. A key of the user's own with such a name can mean anything."""
    for key, section in sections_in(config):
        if type(section).__module__.startswith("raysr."):
            has_own_keys = isinstance(section, Part) and section.is_user_code
            names = (name for name in _FACTORS if name in type(section).model_fields or not has_own_keys)
            yield from (f"{key}.{name}" for name in names)


def _telling_values(setup: TrialSetup) -> str:
    """Equal only where the choices come out equal, so that no result depends on which worker took a trial."""
    experiment = setup.experiment
    factors = set(_factor_keys(experiment.config))
    values = {
        key: "positive" if key in factors and type(value) is float and value > 0 else value
        for key, value in flatten(experiment.values).items()
    }
    return signature(values)


def _kept_choices(setup: TrialSetup) -> tuple[str | None, str | None]:
    """A trial that has begun keeps the precision and the memory format that it began with."""
    experiment, world = setup.experiment, setup.world
    precision = kept_precision(setup.folder, world) if experiment.config.train.precision == "auto" else None
    formats = world.from_chief(read_format_seconds(setup.folder) if world.is_chief else None)
    return precision, min(formats, key=formats.__getitem__) if formats else None
