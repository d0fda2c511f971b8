"""The model card of a style as it now is."""

import json
import logging
from typing import Any

from torch import nn

from raysr.config.fields import sections_in
from raysr.errors import InputError
from raysr.networks.catalog import BUILT_FROM_SECTIONS
from raysr.records.card import RESERVED_KEYS, ModelCard
from raysr.redaction import redact_values
from raysr.training.interface.style import Style

log = logging.getLogger(__name__)


def describe(style: Style[Any], module: nn.Module, values: dict[str, Any]) -> ModelCard:
    """For what `Style.saved_model` gave. It has no step, scores or probes yet."""
    config, components, name = style.config, style.components, type(style).__name__
    if taken := sorted(values.keys() & RESERVED_KEYS):
        log.warning(
            f"{name}.saved_model gives `{'`, `'.join(taken)}`, which raysr writes itself. "
            "Your value is not saved. Give it another name."
        )
        values = {key: value for key, value in values.items() if key not in taken}
    try:
        stored = json.loads(json.dumps(redact_values(values | {"facts": style.all_facts})))
    except TypeError as error:
        message = f"{name}.saved_model and {name}.facts must give JSON values: {error}."
        raise InputError(message, "style") from None
    networks = {components.scored(key): key for key in components.networks}
    return ModelCard(
        style=config.style,
        metric=config.deciding_score(),
        config=style.Model.stored_config(config),
        holds={prefix: networks[part] for prefix, part in module.named_modules() if part in networks},
        unsaved=_unsaved_sections(style),
        seen_images=style.seen_images,
        **stored,
    )


def _unsaved_sections(style: Style[Any]) -> dict[str, dict[str, Any] | None]:
    """By key, the sections whose network is in no checkpoint, such as a teacher's."""
    saved = {part for network in style.components.networks.values() for part in network.modules()}
    built = list(BUILT_FROM_SECTIONS.items())
    held = {id(section) for network, section in built if network in saved}
    unsaved = {id(section): section for _, section in built if id(section) not in held}
    return {
        key: unsaved[id(each)].as_stored() for key, each in sections_in(style.config) if id(each) in unsaved
    }
