"""One rehearsal for all of a worker's trials that differ only in rates and weights."""

from collections.abc import Iterator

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
        self._choices: dict[str, Choices] = {}

    def choices_for(self, setup: TrialSetup, options: TrialOptions) -> Choices:
        """It rehearses the trial, unless one like it has passed."""
        kind = _kind_of(setup)
        if kind not in self._choices:
            self._choices[kind] = rehearse(setup, options).choices
        return self._choices[kind]


def _factor_keys(config: StyleConfig) -> Iterator[str]:
    """Those that raysr defines. A key of the user's own with such a name can mean anything."""
    for key, section in sections_in(config):
        if type(section).__module__.startswith("raysr."):
            has_own_keys = isinstance(section, Part) and section.is_user_code
            names = (name for name in _FACTORS if name in type(section).model_fields or not has_own_keys)
            yield from (f"{key}.{name}" for name in names)


def _kind_of(setup: TrialSetup) -> str:
    """Equal only where the choices come out equal, so that no result depends on which worker took a trial."""
    experiment, world = setup.experiment, setup.world
    factors = set(_factor_keys(experiment.config))
    values = {
        key: "positive" if key in factors and type(value) is float and value > 0 else value
        for key, value in flatten(experiment.values).items()
    }
    # A trial that has begun keeps what it began with.
    precision = kept_precision(setup.folder, world) if experiment.config.train.precision == "auto" else None
    formats = world.from_chief(read_format_seconds(setup.folder) if world.is_chief else None)
    return signature([values, precision, formats and min(formats, key=formats.__getitem__)])
