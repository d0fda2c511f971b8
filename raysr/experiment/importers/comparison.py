"""Translates an option file for testing into a `raysr compare` command."""

import json
import shlex
from pathlib import Path
from typing import Any

import yaml

from raysr.config.fields import Count
from raysr.config.repository import is_file_reference
from raysr.experiment.importers.datasets import (
    LOADER_KEYS,
    TRAINING_KEYS,
    dataset_type,
    holds_single_images,
    scored_set,
)
from raysr.experiment.importers.loop import LAUNCH_KEYS, VALIDATION_KEYS
from raysr.experiment.importers.networks import Networks, image_channels
from raysr.experiment.importers.options import Options, as_name, unwrap
from raysr.experiment.importers.scoring import translate_scoring
from raysr.networks.hidden_arguments import HIDDEN_ARGUMENTS, hidden_arguments

_SPEED_KEYS = ("use_amp", "amp_bf16", "use_channels_last", "fast_matmul", "use_compile", "compile_mode")


def compare_command(root: Options, networks: Networks, folder: Path) -> str:
    scale, datasets = root.get("scale", Count), root.section("datasets")
    lines = [["raysr", "compare", *_model(root, networks, scale, folder)]]
    lines += [["--set", _flow(_set(root, key))] for key in datasets]
    protocol, validation = {"channel": "rgb"}, root.section("val", required=False)
    if validation.get("metrics_enabled", bool, True):
        protocol, added = translate_scoring(validation.section("metrics", required=False), learned=True)
        lines += [["--metric", _flow(section)] for section in unwrap(added).values()]
    flags = [
        word for key, value in ({"scale": scale} | protocol).items() for word in (f"--{key}", str(value))
    ]
    lines.append([*flags, "-o", f"{as_name(root.get('name', default='')) or 'comparison'}.html"])
    _check_the_rest(root)
    return " \\\n  ".join(map(shlex.join, lines))


def _check_the_rest(root: Options) -> None:
    """A key that changes no score gets no note, and an unknown one is refused."""

    def pass_over(options: Options, *keys: str) -> None:
        # `Options.ignore` would leave out a section that is partly read, such as `path`.
        for key in keys:
            options.get(key, default=None)

    pass_over(root, "model_type", "num_gpu", "manual_seed", "network_g", "path", "logger", *LAUNCH_KEYS)
    pass_over(root, "network_d", "save_img", *_SPEED_KEYS)
    validation, datasets = root.section("val", required=False), root.section("datasets")
    pass_over(validation, "val_enabled", "val_freq", "save_img", *VALIDATION_KEYS)
    for options, key in ((root, "tile"), (validation, "tile_size"), (validation, "use_chop")):
        if options.get(key, default=None):
            options.note(key, "is left out: images are scored whole, and in tiles only if memory runs out")
    pass_over(validation, "tile_overlap")
    if not validation.get("metrics_enabled", bool, True):
        pass_over(validation, "metrics")
    for key in datasets:
        pass_over(datasets.section(key), "io_backend", *TRAINING_KEYS, *LOADER_KEYS)
    root.refuse_the_rest()


def _model(root: Options, networks: Networks, scale: int, folder: Path) -> list[str]:
    """The weights file, and those of the network's arguments that its weights do not show."""
    options = root.section("network_g")
    if networks.has_generator(options):
        section = unwrap(networks.generator(root, scale, folder))
    else:
        options.note("type", "is not built in, so the command works only if spandrel knows this network")
        section = unwrap(networks.starting_weights(root, "g", folder)) | {"type": "spandrel"}
    if "weights" not in section:
        raise root.section("path", required=False).error(
            "pretrain_network_g", "must name the weights to test"
        )
    if is_file_reference(section["type"]):
        kind, weights = section.pop("type"), section.pop("weights")
        section.pop("strict", None)
        shape = {"model_scale": scale, "model_channels": image_channels(root)}
        values = (f"{key}={json.dumps(value)}" for key, value in (shape | section).items())
        return [weights, f"type={kind}", *values]
    family = next((name for name in HIDDEN_ARGUMENTS if name in section["type"]), "spandrel")
    stated = [key for key in ("weights_key", *hidden_arguments(family, section)) if key in section]
    return [section["weights"], *(f"{key}={json.dumps(section[key])}".replace('"', "") for key in stated)]


def _set(root: Options, key: str) -> dict[str, Any]:
    options = root.section("datasets").section(key)
    name = {"name": as_name(options.get("name", default=key)) or key}
    if section := scored_set(root, options):
        return name | unwrap(section)
    if not holds_single_images(options):
        raise options.error("type", f"'{dataset_type(options)}' holds neither pairs nor single images")
    return name | {"lr": options.get("dataroot_lq", str | list[str])}


def _flow(section: dict[str, Any]) -> str:
    return yaml.safe_dump(
        section, default_flow_style=True, sort_keys=False, width=2**30, allow_unicode=True
    ).strip()
