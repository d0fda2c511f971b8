"""The saved model of a style that describes none itself: it is rebuilt from the experiment's keys."""

import logging
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from raysr.config.composition import override
from raysr.config.fields import sections_in
from raysr.config.reader import Document
from raysr.config.user_code import references_in
from raysr.config.variables import unset_variables
from raysr.errors import InputError
from raysr.networks.catalog import BUILT_FROM_SECTIONS, NetworkConfig
from raysr.redaction import redact_values
from raysr.storage.paths import StoredPath
from raysr.training.device.randomness import seeded
from raysr.training.device.world import World
from raysr.training.interface.components import Components
from raysr.training.interface.saved_model import SavedModel
from raysr.training.optim.optimizers import OptimizerConfig
from raysr.weights.layouts import State

if TYPE_CHECKING:
    from raysr.training.interface.style import Style

log = logging.getLogger(__name__)

# They describe the run and not the model, and may name code that loading should not need.
_LEFT_OUT = {"callbacks", "metrics", "resources", "tracking", "tune"}
_CPU = torch.device("cpu")


class StyleModel(SavedModel):
    """A weights file of a style of your own. Override `build` if `__init__` cannot run without the data."""

    @classmethod
    def record(cls, style: "Style[Any]", module: nn.Module) -> dict[str, Any]:
        config, components = style.config, style.components
        values = config.as_stored(exclude=_LEFT_OUT) | {"output": "."}
        del values["train"]["weights"]
        changes = [(key, _as_saved(section), "") for key, section in sections_in(config) if key]
        values = override(Document(values, {}), [each for each in changes if each[1] is not None]).values
        names = {components.scored(name): name for name in components.networks}
        holds = {prefix: names[part] for prefix, part in module.named_modules() if part in names}
        unsaved = _unsaved_sections(style)
        return {"config": redact_values(values), "holds": holds} | ({"unsaved": unsaved} if unsaved else {})

    @cached_property
    def config(self) -> Any:
        """The experiment's keys that the model was trained with."""
        values, fields = self.description["config"], self.style.Config.model_fields
        known = {field.alias or name for name, field in fields.items()}
        if gone := sorted(values.keys() - known):
            log.warning(f"{self.file} was trained with {', '.join(gone)}, which its style no longer takes")
        return self.style.Config.model_validate({key: values[key] for key in values if key in known})

    def build(self) -> nn.Module:
        """The module, ready for its weights. By default the style is built again, with None as its data."""
        config = self.config
        train = config.train.model_copy(update={"compile": False, "precision": "fp32"})
        components = Components(
            train, world=World(_CPU, alone=True), folder=StoredPath("."), steps_per_epoch=1
        )
        try:
            with seeded(_CPU, config.seed, "build"):  # for random constants that are in no state dict
                return self.style(config, components, None).saved_model()[0]
        except Exception as error:
            if unset := next(unset_variables(self.description["config"]), None):
                raise InputError(f"{self.file} could not be built ({error}). It may need {unset}") from error
            raise InputError(
                f"to load its model, {self.style.__name__} is built with None as its data, and that failed "
                f"({type(error).__name__}: {error}). Give it a `Model` whose `build` makes the module."
            ) from error

    def state_in(self, networks: Mapping[str, State]) -> State:
        return {
            f"{prefix}.{key}".lstrip("."): value
            for prefix, name in self.description["holds"].items()
            for key, value in networks[name].items()
        }


def _unsaved_sections(style: "Style[Any]") -> list[str]:
    """The keys of the sections whose network is in no checkpoint, such as a teacher's."""
    saved = {part for network in style.components.networks.values() for part in network.modules()}
    built = list(BUILT_FROM_SECTIONS.items())
    held = {id(section) for network, section in built if network in saved}
    unsaved = {id(section) for _, section in built} - held
    return [key for key, section in sections_in(style.config) if id(section) in unsaved]


def _as_saved(section: object) -> dict[str, Any] | None:
    """What stands for a section that loading must do without. None keeps it."""
    if isinstance(section, NetworkConfig):
        return {"type": section.type, **section.arguments}
    return {} if isinstance(section, OptimizerConfig) and references_in(section.model_dump()) else None
