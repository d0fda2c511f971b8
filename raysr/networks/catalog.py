"""The built-in networks by name, and the config sections that build them."""

import json
import logging
from typing import Annotated, Any, ClassVar, Self
from weakref import WeakKeyDictionary

import torch
from pydantic import Field, PrivateAttr, ValidationError, model_validator
from torch import nn

from raysr.config.fields import Location, NonNegative
from raysr.config.file_import import program_of
from raysr.config.parts import Catalog, Part, named_parameters, takes_any_name
from raysr.config.repository import is_file_reference
from raysr.config.user_code import is_reference
from raysr.errors import InputError
from raysr.networks.detection import Detected, detect_generator
from raysr.networks.discriminators.dunet import DUNetDiscriminator
from raysr.networks.discriminators.unet import UNetDiscriminator
from raysr.networks.discriminators.vgg import VGGDiscriminator
from raysr.networks.generators.compact import Compact
from raysr.networks.generators.edsr import EDSR
from raysr.networks.generators.msrresnet import MSRResNet
from raysr.networks.generators.published import PUBLISHED
from raysr.networks.generators.rrdbnet import RRDBNet
from raysr.networks.generators.video.basicvsr import BasicVSR
from raysr.networks.generators.video.edvr import EDVR
from raysr.networks.generators.video.lightvsr import LightVSR
from raysr.networks.hidden_arguments import HIDDEN_ARGUMENTS, hidden_arguments, probe_arguments
from raysr.networks.size import growth, is_too_large
from raysr.records.card import ModelCard
from raysr.records.folder import TrialFolder
from raysr.redaction import without_secrets
from raysr.storage.paths import StoredPath
from raysr.weights.files import Weights, count_fitting, load_weights
from raysr.weights.layouts import State, fitted_to
from raysr.weights.probe import probe_failure
from raysr.weights.reference import WeightsRef, last_card
from raysr.weights.selection import Wanted

log = logging.getLogger(__name__)

AUTO = "auto"

# From this many times an argument's default, a network's size is found before it is built. That runs its
# constructor once more, which a user's own may not expect.
_SUSPECT_GROWTH, _SUSPECT_GROWTH_OF_OWN = 8, 500

# spandrel's names for what a style supplies.
_SYNONYMS = {
    "upscaling_factor": "scale",
    "up_scale": "scale",
    "in_chans": "num_in_ch",
    "n_colors": "num_in_ch",
}
_SUPPLIED = frozenset({"scale", "upscale", "num_in_ch", "num_out_ch", "input_size"})
_CLIP_LENGTHS = frozenset({"num_frame", "num_frames", "clip_size"})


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
        "basicvsr": BasicVSR,
        "edvr": EDVR,
        "lightvsr": LightVSR,
        AUTO: _from_weights,
    },
    _SUPPLIED | frozenset(_SYNONYMS) | _CLIP_LENGTHS,
)
DISCRIMINATORS = Catalog(
    "discriminator",
    {"unet": UNetDiscriminator, "dunet": DUNetDiscriminator, "vgg": VGGDiscriminator},
    _SUPPLIED,
)
# For a user's own style, which supplies no argument.
NETWORKS = Catalog(
    "network",
    {name: entry for name, entry in {**GENERATORS.entries, **DISCRIMINATORS.entries}.items() if name != AUTO},
)

BUILT_FROM_SECTIONS: WeakKeyDictionary[nn.Module, "NetworkConfig"] = WeakKeyDictionary()
"""The networks whose own section says what they start from, each with that section."""


def _recorded(section: dict[str, Any], found: Detected) -> dict[str, Any]:
    """The values that a saved section of the same type has for the hidden arguments."""
    if section.get("type") != found.section["type"]:
        return {}
    values = section.get("arguments", section)
    return {key: values.get(key, usual[0]) for key, usual in found.hidden.items()}


def _listed(values: dict[str, Any]) -> str:
    return ", ".join(f"{key}={json.dumps(value)}" for key, value in values.items()).replace('"', "")


class NetworkConfig(Part):
    """A network: its type, the type's own arguments, and the weights that it starts from."""

    catalog: ClassVar[Catalog] = NETWORKS

    weights: Location | None = None
    """A weights file, checkpoint or run folder to start from, in place of random weights."""
    weights_key: str | None = None
    """The entry or prefix of that file to read. By default `params_ema`, else `params`, else what fits."""
    strict: bool = True
    """Whether the file must fit exactly; `false` skips what differs in name or shape."""

    min_loaded: Annotated[NonNegative, Field(le=1)] | None = None
    """The share of its tensors that `weights` must fill. By default half, or all if it is frozen."""

    _found: "NetworkConfig | None" = PrivateAttr(None)

    @property
    def is_frozen(self) -> bool:
        """Whether the section says that the network is never trained."""
        return False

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
        if self._has_another_scale():
            supplied.pop("scale", None)
        named = super().arguments_with(**(_with_synonyms(supplied) if self.type in PUBLISHED else supplied))
        # traiNNer-redux gives every generator the scale, and some of its networks take only **kwargs.
        if "scale" in supplied and program_of(self.factory) == "traiNNer" and takes_any_name(self.factory):
            return {"scale": supplied["scale"]} | named
        return named

    def _has_another_scale(self) -> bool:
        """Beside an `upscale`, an architecture file's optional `scale` is such as its attention's."""
        if not is_file_reference(self.type) or program_of(self.factory) == "traiNNer":
            return False
        parameters = named_parameters(self.factory)
        scale = parameters.get("scale")
        return "upscale" in parameters and scale is not None and scale.default is not scale.empty

    def create(
        self, name: str | None = None, trial: StoredPath | None = None, /, **supplied: Any
    ) -> nn.Module:
        """The network, holding its starting weights.

        `name` is the network's in checkpoints, by default its kind. `trial` is the folder that it trains in.
        """
        if self.weights is None:
            if self.weights_key is not None or not self.strict:
                log.warning(
                    f"The {self.catalog.kind} has no `weights`, so `weights_key` and `strict` have no effect."
                )
            network = self._build_network(supplied)
            if self.is_frozen:
                self._refuse_random_weights(network, supplied)
            return network
        name, given = name or self.catalog.kind, StoredPath(self.weights)
        file = WeightsRef.starting(given).holding(self.weights_key or name)
        weights = Weights.read(file)
        if file != given:
            step = f", step {weights.card.step}" if weights.card and not weights.is_checkpoint else ""
            log.info("The %s starts from %s%s.", name, file, step)
        # A trial that has begun goes on with the values that it has trained with.
        trained_as = last_card(TrialFolder(trial)).section_of(name) if trial else {}
        if self.type == AUTO:
            section, state = self._detect(weights, name, trained_as, supplied)
            network = section._build_network(supplied)
            state = section._fitted(network, state)
        else:
            network = self._build_network(supplied)
            if not network.state_dict():  # such as an identity, of which no file holds anything
                return network
            count = count_fitting(network)
            wanted = Wanted(lambda state: count(self._fitted(network, state)), name)
            state = self._fitted(network, weights.state(self.weights_key, wanted))
        # A deeper network may well start from all of a shallower one.
        usual_share = 1.0 if self.is_frozen else 0.5 * min(1, len(state) / max(len(network.state_dict()), 1))
        share = usual_share if self.min_loaded is None else self.min_loaded
        load_weights(network, state, strict=self.strict, source=str(file), min_loaded=share)
        if self.type != AUTO and self.strict and not trained_as:
            self._check_as_trained(state, weights, name, supplied)
        return network

    def _refuse_random_weights(self, network: nn.Module, supplied: dict[str, Any]) -> None:
        """A class may load weights of its own. Those are the same in a second network."""
        pretrained = named_parameters(self.factory).get("pretrained")
        if self.min_loaded == 0 or (pretrained and self.arguments.get("pretrained", pretrained.default)):
            return
        with torch.random.fork_rng([]):
            pairs = zip(network.parameters(), self.build(**supplied).parameters(), strict=True)
        made = [(ours, theirs) for ours, theirs in pairs if not nn.parameter.is_lazy(ours)]
        random = sum(ours.numel() for ours, theirs in made if not torch.equal(ours, theirs))
        if random > sum(ours.numel() for ours, _ in made) / 2:  # an unused head may be random
            raise InputError(
                "the network is frozen but has no `weights`, so it would stay random. Give it `weights`, or "
                "let it train. To keep it random on purpose, set `min_loaded: 0`."
            )

    def _check_as_trained(self, state: State, weights: Weights, name: str, supplied: dict[str, Any]) -> None:
        """Refuses weights that fit, but were trained with other code or other unstated arguments."""
        file, card = weights.file, weights.card or ModelCard()
        recorded = card.section_of(self.weights_key or name) or card.section_of(name)
        ours = self.describe(**supplied)
        hidden = self._unstated_hidden(ours)
        if recorded:
            other = {key: recorded[key] for key in hidden if recorded.get(key, ours[key]) != ours[key]}
        else:
            other = self._probed(hidden, state, supplied, file)
        if other:
            raise InputError(
                f"{file} was trained with {_listed(other)}, and without that its output is wrong. "
                "State the value beside `weights`.",
                key="weights",
            )
        # An argument that the section changes on purpose may well change the output.
        theirs, stated = without_secrets(recorded), without_secrets({"type": self.type, **self.arguments})
        as_recorded = all(theirs.get(key) == value for key, value in stated.items())
        if (
            not as_recorded
            or weights.is_checkpoint
            or card.values.get("network") != recorded
            or not card.probe_outputs
        ):
            return
        with torch.random.fork_rng([]):
            network = self._built_with(state, supplied).eval()
        if failure := probe_failure(network, card, torch.device("cpu")):
            left_out = {key: value for key, value in theirs.items() if ours.get(key) != value}
            cause = f"It was trained with {_listed(left_out)}" if left_out else "Its code has changed"
            raise InputError(
                f"with the weights in {file}, the network does not give the output that was saved with them: "
                f"{failure}. {cause}. Put that back, or set `strict: false` to start from them anyway.",
                key="weights",
            )

    def _unstated_hidden(self, section: dict[str, Any]) -> dict[str, list[Any]]:
        """The usual values of each argument that weights do not show and that this section leaves out."""
        family = self.type.partition("_")[0]
        if self.is_user_code or family not in HIDDEN_ARGUMENTS:
            return {}
        hidden = hidden_arguments(family, section)
        return {key: usual for key, usual in hidden.items() if key in section and key not in self.arguments}

    def _probed(
        self, hidden: dict[str, list[Any]], state: State, supplied: dict[str, Any], file: StoredPath
    ) -> dict[str, Any]:
        """Those of the hidden arguments for which a probe image shows another value than the default."""
        section = self.describe(**supplied)
        channels = next((section[key] for key in ("num_in_ch", "in_chans", "n_colors") if key in section), 3)
        if section.get("num_out_ch", channels) != channels:
            return {}

        def build(values: dict[str, Any]) -> nn.Module:
            return self.model_copy(update=values)._built_with(state, supplied)

        return probe_arguments(hidden, build, channels, str(file), "state that beside `weights`")

    def _built_with(self, state: State, supplied: dict[str, Any]) -> nn.Module:
        """A network to try weights in, apart from the one that is trained."""
        network: nn.Module = self.build(**supplied)
        network.load_state_dict(self._fitted(network, state), strict=False)
        return network

    def _build(self, arguments: dict[str, Any]) -> Any:
        factory = self.factory
        defaults = {key: parameter.default for key, parameter in named_parameters(factory).items()}
        suspect = _SUSPECT_GROWTH_OF_OWN if self.is_user_code else _SUSPECT_GROWTH
        if growth(arguments, defaults) >= suspect and is_too_large(lambda: factory(**arguments)):
            raise self._too_large(arguments)
        return super()._build(arguments)

    def _build_network(self, supplied: dict[str, Any]) -> nn.Module:
        network = self.build(**supplied)
        if not isinstance(network, nn.Module):
            raise InputError(
                f"a {self.catalog.kind} must be a torch.nn.Module, "
                f"but '{self.type}' gave a {type(network).__name__}."
            )
        BUILT_FROM_SECTIONS[network] = self
        return network

    def _fitted(self, network: nn.Module, state: State) -> State:
        return fitted_to(self.type, network, state)

    def describe(self, **supplied: Any) -> dict[str, Any]:
        """A section, as JSON data, whose `create()` builds the same network without starting weights."""
        if self.type == AUTO:
            if self._found is None:
                self.create(**supplied)
            assert self._found is not None
            return self._found.describe(**supplied)
        arguments = self.arguments_with(**supplied)
        if self.type in self.catalog.entries:  # with the defaults, which may change in a later version
            parameters = named_parameters(self.factory).items()
            arguments = {name: p.default for name, p in parameters if p.default is not p.empty} | arguments
            arguments.pop("spynet_path", None)  # those are starting weights too
        return json.loads(json.dumps({"type": self.type, **arguments}))

    @classmethod
    def of_detected(cls, found: Detected, changes: dict[str, Any]) -> Self:
        """The section of a detected network, with some arguments changed."""
        return cls.of_values(found.section_with(changes))

    @classmethod
    def of_values(cls, values: dict[str, Any]) -> Self:
        """For values that come from no file."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            raise first.get("ctx", {}).get("error") or InputError(first["msg"]) from None

    @classmethod
    def find_hidden(
        cls, found: Detected, stated: dict[str, Any], weights: Weights, name: str, advice: str
    ) -> dict[str, Any]:
        """Values for the hidden arguments that are not `stated`. Says what was probed and what assumed."""
        hidden = {key: values for key, values in found.hidden.items() if key not in stated}
        file, card = weights.file, weights.card or ModelCard()
        if hidden and (known := _recorded(card.section_of(name), found)):
            return known

        def build(values: dict[str, Any]) -> nn.Module:
            fixed = {key: stated[key] for key in found.hidden.keys() & stated}
            return cls.of_detected(found, fixed | values)._built_with(found.state, {})

        comparable = len(set(found.channels)) == 1
        probed = probe_arguments(hidden, build, found.channels[0], str(file), advice) if comparable else {}
        assumed = {key: values[0] for key, values in hidden.items() if key not in probed}
        if hidden:
            notes = {"A probe image shows": probed, "Assumed:": assumed}
            said = " ".join(f"{words} {_listed(values)}." for words, values in notes.items() if values)
            log.warning(
                f"{file} does not store every argument. {said} If it was trained otherwise, {advice}."
            )
        return probed

    def _detect(
        self, weights: Weights, name: str, trained_as: dict[str, Any], supplied: dict[str, Any]
    ) -> tuple["NetworkConfig", State]:
        source, found = weights.file, detect_generator(weights, self.weights_key, name)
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
        frames = found.section.get("num_frame")
        if self.strict and frames and supplied.get("num_frame", frames) != frames:
            raise InputError(
                f"{source} holds a {found.section['type']} for windows of {frames} frames. "
                "Set `data.train.frames` to that, or `strict: false` to keep what fits.",
                key="weights",
            )
        filled_in = {key: value for key, value in _with_synonyms(supplied).items() if key in found.section}
        hidden = _recorded(trained_as, found)
        hidden = hidden or self.find_hidden(
            found, self.arguments, weights, name, "state that beside `weights`"
        )
        self._found = self.of_detected(found, filled_in | hidden | self.arguments)
        return self._found, found.state


class GeneratorConfig(NetworkConfig):
    """The network that turns a low-resolution image into a high-resolution one."""

    catalog: ClassVar[Catalog] = GENERATORS

    type: str = AUTO
    """A built-in name, or `module:Class`. By default it is found in `weights`."""


class DiscriminatorConfig(NetworkConfig):
    """The network that learns to tell real images from generated ones."""

    catalog: ClassVar[Catalog] = DISCRIMINATORS
