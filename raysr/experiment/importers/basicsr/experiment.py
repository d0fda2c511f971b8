"""Translates a training file of BasicSR, or of a fork that keeps its keys."""

from pathlib import Path
from typing import Any

from raysr.config.fields import Count
from raysr.experiment.importers import loop
from raysr.experiment.importers.arguments import Counterpart
from raysr.experiment.importers.basicsr.degradation import DEGRADATION_KEYS, translate_degradation
from raysr.experiment.importers.basicsr.losses import translate_losses
from raysr.experiment.importers.basicsr.model import USM_SWITCHES, Model, find_model
from raysr.experiment.importers.basicsr.video import check_network, translate_groups
from raysr.experiment.importers.clips import BASICSR_TRAINING_SETS, training_clips
from raysr.experiment.importers.datasets import (
    LOADER_KEYS,
    dataset_type,
    holds_pairs,
    images,
    pairs,
    validation_sets,
)
from raysr.experiment.importers.networks import Networks, drop_half_a_gan, image_channels
from raysr.experiment.importers.optimizers import translate_optimizers
from raysr.experiment.importers.options import REQUIRED, Options, unwrap
from raysr.experiment.importers.scoring import translate_scoring

NAME = "BasicSR"

_OF_REAL_ESRGAN = (*DEGRADATION_KEYS, *USM_SWITCHES, "high_order_degradation")
_RCAN_NAMES = {
    "num_feat": "n_feats",
    "num_group": "n_resgroups",
    "num_block": "n_resblocks",
    "squeeze_factor": "reduction",
    "img_range": "rgb_range",
}
# The defaults of the authors' classes, where those here are the sizes of their papers.
_FOUR_GROUPS = {"embed_dim": 96, "depths": [6, 6, 6, 6], "num_heads": [6, 6, 6, 6]}
_SWIN_DEFAULTS = _FOUR_GROUPS | {"window_size": 7, "mlp_ratio": 4.0, "upsampler": ""}
_SHALLOW = {"depth": [2, 2, 2, 2], "num_heads": [2, 2, 2, 2]}
_ATD_DEFAULTS = _FOUR_GROUPS | {
    "embed_dim": 90,
    "window_size": 8,
    "category_size": 128,
    "num_tokens": 64,
    "reducted_dim": 4,
}
# SwinIR and its descendants take any keyword, and files pass these on from HAT's.
_OF_HAT = ("compress_ratio", "squeeze_factor", "conv_scale", "overlap_ratio", "num_feat")
NETWORKS = Networks(
    {
        "msrresnet": Counterpart("msrresnet"),
        "edsr": Counterpart("edsr"),
        "rrdbnet": Counterpart("rrdbnet"),
        "srvggnetcompact": Counterpart("compact", {"init": "basicsr"}),
        "rcan": Counterpart("rcan", {"n_resblocks": 16}, _RCAN_NAMES),
        "swinir": Counterpart("swinir", _SWIN_DEFAULTS, unused=_OF_HAT),
        "swin2sr": Counterpart("swin2sr_m", _SWIN_DEFAULTS, unused=_OF_HAT),
        "hat": Counterpart("hat", _FOUR_GROUPS | {"mlp_ratio": 4.0}),
        "drct": Counterpart("drct", _FOUR_GROUPS | {"window_size": 7, "mlp_ratio": 4.0}, unused=_OF_HAT),
        "dat": Counterpart("dat", _SHALLOW | {"split_size": [2, 4]}),
        "rgt": Counterpart("rgt", _SHALLOW | {"split_size": [8, 8], "mlp_ratio": 4.0}),
        "atd": Counterpart("atd", _ATD_DEFAULTS),
        "craft": Counterpart("craft", _FOUR_GROUPS, unused=("img_size", "upsampler")),
        "seemore": Counterpart("seemore_t", {"lr_space": "linear"}),
        "basicvsr": Counterpart("basicvsr", {"num_block": 15}),
        "edvr": Counterpart("edvr"),
        "unetdiscriminatorsn": Counterpart("unet"),
        **{f"vggstylediscriminator{size}": Counterpart("vgg") for size in ("", "128", "256")},
    },
    weights_key="params",
    is_closed=True,
)


def translate(root: Options, folder: Path, networks: Networks) -> dict[str, Any]:
    model = find_model(root)
    heading, channels, gpus = loop.heading(root), image_channels(root), loop.count_gpus(root)
    train, dataset = root.section("train"), root.section("datasets").section("train")
    check_network(root)
    generator = networks.generator(root, heading["scale"].value, folder)
    training = _training_clips(dataset, model) if model.takes_clips else _training_set(root, dataset, model)
    patch, batch = training["patch"].value, _global_batch(dataset, gpus)
    discriminator = networks.discriminator(root, patch, folder) if model.is_adversarial else None
    images_out = batch.value // max(gpus, 1) * _frames_out(training, model)
    losses = translate_losses(root, model, elements=images_out * channels * patch**2)
    discriminator = drop_half_a_gan(root, discriminator, losses)
    metrics = root.section("val", required=False).section("metrics", required=False)
    precision = loop.precision(train if "use_amp" in train else root)  # only forks have it
    values = heading | {
        "data": {
            "train": dataset.located(training),
            "val": validation_sets(root) or None,
            "channels": channels if channels != 3 else None,
        },
        "scoring": translate_scoring(metrics, learned=False)[0],
        "generator": root.located(generator, "network_g"),
        "discriminator": root.located(discriminator, "network_d"),
        "losses": root.located(losses, "train"),
        "optimizers": translate_optimizers(
            train,
            adversarial=discriminator is not None,
            linear_decays=True,
            groups=translate_groups(train, model),
        ),
        "train": loop.loop(root, batch, precision) | {"ema_warmup": False},
        "resources": loop.resources(root, gpus),
    }
    _leave_out_idle_keys(root, model)
    return values


def _leave_out_idle_keys(root: Options, model: Model) -> None:
    """Only known keys can be idle, since forks also change BasicSR's own classes without renaming them."""
    dataset = root.section("datasets").section("train")
    if not model.degrades and model.name.startswith("RealESR"):  # the file switches it off
        root.ignore(*DEGRADATION_KEYS)
        dataset.ignore(*DEGRADATION_KEYS)
    root.ignore("gt_size", "tile")
    if model.is_fork:
        _check_sharpening(root, model)
        return
    for options in (root, dataset):
        for key in options.unread():
            if key in _OF_REAL_ESRGAN:
                options.note(key, f"is left out, since BasicSR's {model.name} ignores it too")


def _check_sharpening(root: Options, model: Model) -> None:
    """Each of Real-ESRGAN's two models reads its own switches. A fork's may read the other's too."""
    sharpens = model.is_adversarial or root.get("gt_usm", bool, False)
    for key in USM_SWITCHES:
        is_idle = key not in root.unread() or key == "gan_gt_usm" or (key == "gt_usm" and not model.degrades)
        if not is_idle and root.get(key, bool) != (sharpens and model.degrades):
            root.refuse(key, f"{model.name} does not read this, and does the opposite")
        root.ignore(key)


def _training_set(root: Options, options: Options, model: Model) -> dict[str, Any]:
    options.ignore("name", *LOADER_KEYS)
    kind, paired = dataset_type(options), holds_pairs(options)
    if not ("RealESRGAN" in kind and not paired if model.degrades else paired):
        advice = (
            "Use RealESRGANDataset, or set `high_order_degradation: false` for pairs."
            if model.degrades
            else "Use PairedImageDataset; RealESRGANDataset needs a Real-ESRGAN model that degrades."
        )
        options.refuse("type", f"'{kind}' cannot be converted for {model.name}. {advice}")
        paired = not model.degrades  # its folders are then read as the model's usual set would read them
    folders = pairs(options) if paired else images(options, paired=False)
    shrinks = paired and "lr" not in folders
    if shrinks:
        options.note(
            "type",
            "has no `dataroot_lq`, so MATLAB-style bicubic makes LR. `skip_bad` leaves out images that are "
            "smaller than the patch.",
        )
    patch = (root if model.degrades else options).copy("gt_size", Count, REQUIRED)
    options.ignore("gt_size")  # a model that degrades crops by the `gt_size` of the top level
    return folders | {
        "skip_bad": shrinks or None,
        "patch": patch,
        **_flips(options),
        "degradation": translate_degradation(root, options, model.name) if model.degrades else None,
    }


def _training_clips(options: Options, model: Model) -> dict[str, Any]:
    options.ignore("name", *LOADER_KEYS)
    fitting = [kind for kind in BASICSR_TRAINING_SETS if ("Recurrent" in kind) == model.is_recurrent]
    if (kind := dataset_type(options)) not in fitting:
        raise options.error(
            "type", f"'{kind}' cannot be converted for {model.name}. Use {' or '.join(fitting)}."
        )
    return (
        training_clips(options, kind) | {"patch": options.copy("gt_size", Count, REQUIRED)} | _flips(options)
    )


def _flips(options: Options) -> dict[str, Any]:
    return {
        "flip": options.copy(options.spelling("use_hflip", "use_flip"), bool, REQUIRED),
        "rotate": options.copy("use_rot", bool, REQUIRED),
    }


def _frames_out(training: dict[str, Any], model: Model) -> int:
    """How many frames of a sample the losses see."""
    if not model.is_recurrent:
        return 1
    return int(unwrap(training["frames"])) * (2 if training.get("mirror") else 1)


def _global_batch(dataset: Options, gpus: int) -> Any:
    key = dataset.spelling("batch_size_per_gpu", "batch_size")
    return dataset.located(dataset.get(key, Count) * (1 if key == "batch_size" else max(gpus, 1)), key)
