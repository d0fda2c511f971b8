"""Translates `network_g`, `network_d` and `path` into `generator` and `discriminator`."""

from pathlib import Path
from typing import Any

from raysr.config.fields import Count, resolve_location
from raysr.config.parts import Catalog, named_parameters
from raysr.config.user_code import is_reference
from raysr.importers.basicsr.options import Options
from raysr.networks.catalog import DISCRIMINATORS, GENERATORS

# Each network's name here, and BasicSR's defaults where they differ from those here.
_GENERATORS: dict[str, tuple[str, dict[str, Any]]] = {
    "MSRResNet": ("msrresnet", {}),
    "EDSR": ("edsr", {}),
    "RRDBNet": ("rrdbnet", {}),
    "SRVGGNetCompact": ("compact", {"init": "basicsr"}),
    "RCAN": ("rcan", {"n_resblocks": 16}),
    "SwinIR": (
        "swinir",
        {
            "embed_dim": 96,
            "depths": [6, 6, 6, 6],
            "num_heads": [6, 6, 6, 6],
            "window_size": 7,
            "mlp_ratio": 4.0,
            "upsampler": "",
        },
    ),
}
_DISCRIMINATORS: dict[str, tuple[str, dict[str, Any]]] = {
    "UNetDiscriminatorSN": ("unet", {}),
    "VGGStyleDiscriminator": ("vgg", {}),
    "VGGStyleDiscriminator128": ("vgg", {}),
    "VGGStyleDiscriminator256": ("vgg", {}),
}
_RCAN_NAMES = {
    "num_feat": "n_feats",
    "num_group": "n_resgroups",
    "num_block": "n_resblocks",
    "squeeze_factor": "reduction",
    "img_range": "rgb_range",
}
_RCAN_MEAN = [0.4488, 0.4371, 0.4040]
_SCALE_KEYS = ("scale", "upscale", "upscaling_factor", "up_scale")
_CHANNEL_KEYS = ("num_in_ch", "in_chans", "num_out_ch")


def image_channels(root: Options) -> int:
    options = root.section("network_g")
    key = next((key for key in _CHANNEL_KEYS if key in options), _CHANNEL_KEYS[0])
    channels: int = options.get(key, Count, 3)
    if channels not in (1, 3):
        raise options.error(key, f"images are read with 1 or 3 channels, not {channels}")
    return channels


def generator(root: Options, scale: int, folder: Path) -> dict[str, Any]:
    options = root.section("network_g")
    given = dict.fromkeys(_SCALE_KEYS, scale) | dict.fromkeys(_CHANNEL_KEYS, image_channels(root))
    is_rcan = options.get("type", str) == "RCAN"
    if is_rcan and options.get("rgb_mean", default=_RCAN_MEAN) != _RCAN_MEAN:
        options.note("rgb_mean", f"is left out: rcan always subtracts {_RCAN_MEAN}")
    return _network(options, _GENERATORS, GENERATORS, given) | _starting_weights(root, "g", folder)


def discriminator(root: Options, patch: int, folder: Path) -> dict[str, Any]:
    given = {"num_in_ch": image_channels(root), "input_size": patch}
    section = _network(root.section("network_d"), _DISCRIMINATORS, DISCRIMINATORS, given)
    return section | _starting_weights(root, "d", folder)


def _network(
    options: Options, known: dict[str, tuple[str, dict[str, Any]]], catalog: Catalog, given: dict[str, int]
) -> dict[str, Any]:
    """`given` is what raysr fills in from the rest of the experiment."""
    theirs = options.get("type", str).removesuffix("_basicsr")
    keys = [key for key in options if key != "type"]
    if is_reference(theirs):
        return {key: options.copy(key) for key in ("type", *keys)}
    ours, defaults = known.get(theirs, (theirs.lower(), {}))
    if ours not in catalog.entries:
        raise options.error(
            "type",
            f"there is no {catalog.kind} '{theirs}' here. Choose from: {', '.join(known)}; "
            "or name its class, as in `type: my_package.archs:MyNet`.",
        )
    if theirs not in known:
        options.note("type", f"is no part of BasicSR 1.4.2: arguments left out get the defaults of '{ours}'")
    accepted = named_parameters(catalog.find(ours))
    section = {"type": options.located(ours, "type")}
    for key in keys:
        name = _RCAN_NAMES.get(key, key) if theirs == "RCAN" else key
        if key in given:
            if (value := options.get(key)) != given[key]:
                options.note(key, f"is {value}, but the rest of the file needs {given[key]}, which is used")
        elif name in accepted:
            section[name] = options.copy(key)
    return section | {key: value for key, value in defaults.items() if key not in section}


def _starting_weights(root: Options, side: str, folder: Path) -> dict[str, Any]:
    options = root.section("path", required=False)
    file = options.spelling(f"pretrain_network_{side}", f"pretrain_model_{side}")
    entry, strict = f"param_key_{side}", options.spelling(f"strict_load_{side}", "strict_load")
    if not options.get(file, str, ""):
        options.ignore(entry, strict)
        return {}
    location = resolve_location(options.get(file), folder)
    if "://" not in location and not Path(location).is_file():
        options.note(file, f"there is no {options.get(file)} yet, and training needs it")
    # Without a `weights_key` raysr reads a bare file, or `params_ema` with BasicSR's fallback to `params`.
    key = options.get(entry, str, None if options.is_null(entry) else "params")
    return {
        "weights": options.copy(file),
        "weights_key": options.located(None if key == "params_ema" else key, entry),
        "strict": None if options.get(strict, bool, True) else options.copy(strict, bool),
    }
