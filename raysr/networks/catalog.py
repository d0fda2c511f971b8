"""The built-in networks by name, and the config sections that build them."""

import json
import logging
from typing import Any, ClassVar, Self

from pydantic import PrivateAttr, ValidationError, model_validator
from torch import nn

from raysr.config.fields import Location
from raysr.config.parts import Catalog, Part, named_parameters
from raysr.config.user_code import is_reference
from raysr.errors import InputError
from raysr.networks.discriminators.unet import UNetDiscriminator
from raysr.networks.discriminators.vgg import VGGDiscriminator
from raysr.networks.generators.compact import Compact
from raysr.networks.generators.edsr import EDSR
from raysr.networks.generators.msrresnet import MSRResNet
from raysr.networks.generators.published import PUBLISHED
from raysr.networks.generators.rrdbnet import RRDBNet
from raysr.networks.weights.detection import Detected, detect_generator
from raysr.networks.weights.files import load_weights, read_weights
from raysr.networks.weights.layouts import fitted_to
from raysr.redaction import redact

log = logging.getLogger(__name__)

AUTO = "auto"

# spandrel's names for what a style supplies.
_SYNONYMS = {
    "upscaling_factor": "scale",
    "up_scale": "scale",
    "in_chans": "num_in_ch",
    "n_colors": "num_in_ch",
}
_SUPPLIED = frozenset({"scale", "upscale", "num_in_ch", "num_out_ch", "input_size"})


def _with_synonyms(supplied: dict[str, Any]) -> dict[str, Any]:
    return supplied | {name: supplied[usual] for name, usual in _SYNONYMS.items() if usual in supplied}


def _from_weights(**changes: Any) -> nn.Module:
    """The network that `weights` holds. Keys beside it change the arguments that were found."""
    raise InputError("needs `weights` to find the network in, or a `type`")


GENERATORS = Catalog(
    "generator",
    {
        "msrresnet": MSRResNet,
        "edsr": EDSR,
        "rrdbnet": RRDBNet,
        "compact": Compact,
        **PUBLISHED,
        AUTO: _from_weights,
    },
    _SUPPLIED | frozenset(_SYNONYMS),
)
DISCRIMINATORS = Catalog("discriminator", {"unet": UNetDiscriminator, "vgg": VGGDiscriminator}, _SUPPLIED)


class NetworkConfig(Part):
    """A network: its type, the type's own arguments, and the weights that it starts from."""

    weights: Location | None = None
    """A `.safetensors` or `.pth` file to start from, in place of random weights."""
    weights_key: str | None = None
    """The entry of that file to read. By default `params_ema`, else `params`, else the whole file."""
    strict: bool = True
    """Whether the file must fit exactly; `false` skips what differs in name or shape, with a warning."""

    _found: "NetworkConfig | None" = PrivateAttr(None)

    @model_validator(mode="before")
    @classmethod
    def _default_to_auto(cls, values: Any) -> Any:
        """No `type` means `auto`. The weights are not read yet, since they may be on another node."""
        values = {"type": values} if isinstance(values, str) else values
        if AUTO not in cls.catalog.entries or not isinstance(values, dict):
            return values
        if values.get("type") is not None and str(values["type"]).lower() != AUTO:
            return values
        if values.get("weights") is None:
            types = ", ".join(name for name in cls.catalog.entries if name != AUTO)
            raise InputError(f"needs a `type`, or `weights` to find it in. Choose from: {types}.")
        return {**values, "type": AUTO}

    def arguments_with(self, **supplied: Any) -> dict[str, Any]:
        return super().arguments_with(**(_with_synonyms(supplied) if self.type in PUBLISHED else supplied))

    def create(self, **supplied: Any) -> nn.Module:
        """The network, holding its starting weights."""
        section: NetworkConfig = self
        state = None
        if self.type == AUTO:
            section, state = self._detect(supplied)
        network = section.build(**supplied)
        if not isinstance(network, nn.Module):
            raise InputError(
                f"a {self.catalog.kind} must be a torch.nn.Module, "
                f"but '{self.type}' gave a {type(network).__name__}."
            )
        if self.weights is not None:
            state = fitted_to(section.type, network, state or read_weights(self.weights, self.weights_key))
            load_weights(network, state, strict=self.strict, source=self.weights)
        elif self.weights_key is not None or not self.strict:
            log.warning(
                "The %s has no `weights`, so `weights_key` and `strict` have no effect.", self.catalog.kind
            )
        return network

    def describe(self, **supplied: Any) -> dict[str, Any]:
        """A section, as JSON data, whose `create()` builds the same network without starting weights."""
        if self.type == AUTO:
            return (self._found or self._detect(supplied)[0]).describe(**supplied)
        arguments = self.arguments_with(**supplied)
        if self.type in self.catalog.entries:  # with the defaults, which may change in a later version
            parameters = named_parameters(self.factory).items()
            arguments = {name: p.default for name, p in parameters if p.default is not p.empty} | arguments
        return json.loads(json.dumps({"type": self.type, **arguments}))

    @classmethod
    def of_detected(cls, found: Detected, changes: dict[str, Any]) -> Self:
        """The section of a detected network, with some arguments changed."""
        try:
            return cls.model_validate(found.section | changes)
        except ValidationError as error:
            first = error.errors()[0]
            raise first.get("ctx", {}).get("error") or InputError(first["msg"]) from None

    def _detect(self, supplied: dict[str, Any]) -> tuple["NetworkConfig", dict[str, Any]]:
        assert self.weights is not None
        source = redact(self.weights)
        found = detect_generator(self.weights, self.weights_key, source)
        if is_reference(found.section["type"]):  # a weights file never decides what is imported
            raise InputError(f"{source} was trained with a class of your own. Write out {found.section}.")
        held = {"scale": found.scale, "num_in_ch": found.channels[0], "num_out_ch": found.channels[1]}
        stated = self.arguments.keys() & self.catalog.supplied
        if self.strict and not stated and any(supplied.get(key, held[key]) != held[key] for key in held):
            raise InputError(
                f"{source} holds a {found.section['type']} of scale {found.scale} for {found.channels[0]} "
                "channel(s). Set `scale` and `data.channels` to that, or `strict: false` to keep what fits.",
                key="weights",
            )
        filled_in = {key: value for key, value in _with_synonyms(supplied).items() if key in found.section}
        self._found = self.of_detected(found, filled_in | self.arguments)
        for key in found.assumed.keys() - self.arguments.keys():
            log.warning(
                f"{source} does not show its `{key}`, so {found.assumed[key]} is assumed. "
                "If it was trained with another, state that beside `weights`."
            )
        return self._found, found.state


class GeneratorConfig(NetworkConfig):
    """The network that turns a low-resolution image into a high-resolution one."""

    catalog: ClassVar[Catalog] = GENERATORS

    type: str = AUTO
    """A built-in name, or `module:Class`. By default it is found in `weights`."""


class DiscriminatorConfig(NetworkConfig):
    """The network that learns to tell real images from generated ones."""

    catalog: ClassVar[Catalog] = DISCRIMINATORS
