"""Translates `network_g`, `network_d` and `path` into `generator` and `discriminator`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from raysr.config.fields import Count, resolve_location
from raysr.config.parts import Catalog, import_object, named_parameters
from raysr.config.repository import is_file_reference
from raysr.config.user_code import is_reference
from raysr.errors import InputError
from raysr.experiment.importers.archs import Archs
from raysr.experiment.importers.arguments import Counterpart, as_written
from raysr.experiment.importers.options import Located, Options
from raysr.networks.catalog import AUTO, DISCRIMINATORS, GENERATORS, NetworkConfig

_SCALE_KEYS = ("scale", "upscale", "upscaling_factor", "up_scale")
_CHANNEL_KEYS = (
    *("num_in_ch", "in_chans", "in_ch", "in_nc", "in_channels", "inp_channels", "n_colors"),
    *("num_out_ch", "out_ch", "out_nc", "out_channels"),
)
# Arguments of the original networks that no published size changes.
_FIXED = {
    "patch_size": 1,
    "ape": False,
    "patch_norm": True,
    "bias": True,
    "img_range": 1,
    "rgb_mean": [0.4488, 0.4371, 0.4040],
    "start_unshuffle": 1,
    "learn_residual": True,
    "num_modules": 6,
    "stripe_groups": [None, None],
    "qkv_proj_type": "linear",
    "anchor_proj_type": "avgpool",
    "anchor_one_stage": True,
    "out_proj_type": "linear",
    "pretrained_window_size": [0, 0],
    "pretrained_stripe_size": [0, 0],
    "init_method": "n",
    "euclidean_dist": False,
}
_SAVING_MEMORY = ("use_checkpoint", "use_chk", "fairscale_checkpoint", "offload_to_cpu")


@dataclass(frozen=True)
class Networks:
    """How one program names its networks, and finds them in a weights file."""

    counterparts: Mapping[str, Counterpart]
    """By the program's name in lower case. Any other name is looked up among the types here."""
    weights_key: str | None
    """The entry that it reads by default."""
    is_closed: bool
    """Whether the program itself has no further networks, so that another name is a fork's."""
    gives_scale: bool = False
    """Whether it passes `scale` to the generator, in place of any that `network_g` has."""
    archs: Archs | None = None
    """The user's repository, which is asked before the types here."""

    def generator(self, root: Options, scale: int, folder: Path) -> dict[str, Any] | None:
        """None if it was refused."""
        given = dict.fromkeys(_SCALE_KEYS, scale) | dict.fromkeys(_CHANNEL_KEYS, image_channels(root))
        return self._network(root, "g", GENERATORS, given, folder)

    def has_generator(self, options: Options) -> bool:
        is_built_in = self._counterpart(options).name in GENERATORS.entries.keys() - {AUTO}
        return is_built_in or self._file_of(options) is not None

    def _file_of(self, options: Options) -> str | None:
        """The network's `path/to/file.py:Name`."""
        name: str = options.get("type", str)
        if is_reference(name):
            return name if is_file_reference(name) else None
        return self.archs.find(name) if self.archs else None

    def _counterpart(self, options: Options) -> Counterpart:
        theirs = options.get("type", str).removesuffix("_basicsr").lower()
        return self.counterparts.get(theirs, Counterpart(theirs))

    def discriminator(self, root: Options, patch: int, folder: Path) -> dict[str, Any] | None:
        """None if it was refused."""
        given = {"num_in_ch": image_channels(root), "input_size": patch}
        return self._network(root, "d", DISCRIMINATORS, given, folder)

    def _network(
        self, root: Options, side: str, catalog: Catalog, given: dict[str, int], folder: Path
    ) -> dict[str, Any] | None:
        """`given` is what raysr fills in from the rest of the experiment."""
        options = root.section(f"network_{side}")
        theirs = options.get("type", str).removesuffix("_basicsr")
        weights = self.starting_weights(root, side, folder)
        if reference := self._file_of(options):
            return self._from_file(options, reference, catalog, given) | weights
        if is_reference(theirs):
            return as_written(options) | weights
        counterpart = self._counterpart(options)
        if counterpart.name not in catalog.entries.keys() - {AUTO}:
            options.refuse_section(
                "type",
                f"there is no {catalog.kind} '{theirs}' here{self._way_out(theirs)}"
                + (" If it is left out, the GAN loss goes with it." if side == "d" else ""),
            )
            return None
        if self.is_closed and theirs.lower() not in self.counterparts:
            options.note(
                "type",
                f"is no part of BasicSR 1.4.2: arguments left out get the defaults of '{counterpart.name}'",
            )
        for key in (key for key in options if key in given):
            if (value := options.get(key)) != given[key]:
                options.refuse(key, f"is {value}, but the rest of the file needs {given[key]}")
        counterpart = replace(counterpart, fixed=_FIXED, unused=(*counterpart.unused, *_SAVING_MEMORY))
        return counterpart.translate(options, catalog) | weights

    def _way_out(self, name: str) -> str:
        if self.archs:
            return f", nor in the `*_arch.py` files of {self.archs.given}. {self.archs.suggestion(name)}"
        return (
            "; `raysr list networks` has those that are. To train it, give the folder of its repository as "
            "--archs DIR, or name its class, as in `type: my_package.archs:MyNet`."
        )

    def _from_file(
        self, options: Options, reference: str, catalog: Catalog, given: dict[str, int]
    ) -> dict[str, Any]:
        """A section that gives the network the very arguments that the program gives it."""
        try:
            parameters = named_parameters(import_object(reference))
        except InputError as error:
            raise options.error("type", error.message) from error
        section: dict[str, Any] = {"type": options.located(reference, "type")}
        supplied = {key: value for key, value in given.items() if key in catalog.supplied}
        keys = [key for key in options if key != "type"]
        if self.gives_scale and supplied.pop("scale", 0):
            options.ignore("scale")
            keys = [key for key in keys if key != "scale"]
        for key in keys:
            if key in NetworkConfig.model_fields:
                options.refuse(key, "is a key of raysr's own, so it cannot reach the network")
            else:
                section[key] = options.copy(key)
        for key, parameter in parameters.items():
            is_filled_in = key in supplied and key not in section  # where the program leaves the default
            if options.is_null(key):
                section[key] = Located(None, section["type"].origin)
            elif is_filled_in and parameter.default not in (parameter.empty, supplied[key]):
                section[key] = Located(parameter.default, section["type"].origin)
        return section

    def starting_weights(self, root: Options, side: str, folder: Path) -> dict[str, Any]:
        options = root.section("path", required=False)
        file = options.spelling(f"pretrain_network_{side}", f"pretrain_model_{side}")
        entry, strict = f"param_key_{side}", options.spelling(f"strict_load_{side}", "strict_load")
        if not options.get(file, str, ""):
            options.ignore(entry, strict)
            return {}
        location = resolve_location(options.get(file), folder)
        if "://" not in location and not Path(location).is_file():
            options.note(file, f"there is no {options.get(file)} yet, and it will be needed")
        # Without a `weights_key` raysr reads a bare file, or `params_ema`, or else `params`.
        key = options.get(entry, str, None if options.is_null(entry) else self.weights_key)
        return {
            "weights": options.copy(file),
            "weights_key": options.located(None if key == "params_ema" else key, entry),
            "strict": None if options.get(strict, bool, True) else options.copy(strict, bool),
        }


def drop_half_a_gan(root: Options, discriminator: Any, losses: dict[str, Any]) -> Any:
    """The discriminator, if it has a GAN loss. Where one of the two was refused, the other goes with it."""
    if discriminator is not None and "adversarial" in losses:
        return discriminator
    losses.pop("adversarial", None)
    root.ignore("network_d")
    root.section("path", required=False).ignore("pretrain_network_d", "param_key_d", "strict_load_d")
    return None


def image_channels(root: Options) -> int:
    options = root.section("network_g")
    key = next((key for key in _CHANNEL_KEYS if key in options), None)
    channels: int = options.get(key, Count) if key else 3
    if key and channels not in (1, 3):
        raise options.error(key, f"images are read with 1 or 3 channels, not {channels}")
    return channels
