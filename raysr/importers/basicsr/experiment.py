"""Translates a training file of BasicSR, or of a fork that keeps its keys."""

import re
from pathlib import Path
from typing import Any

from raysr.config.fields import Count
from raysr.importers import loop
from raysr.importers.arguments import Counterpart
from raysr.importers.basicsr.degradation import DEGRADATION_KEYS, ignore_degradation, translate_degradation
from raysr.importers.basicsr.losses import translate_losses
from raysr.importers.basicsr.model import USM_SWITCHES, Model, find_model
from raysr.importers.datasets import LOADER_KEYS, dataset_type, holds_pairs, images, validation_sets
from raysr.importers.networks import Networks, image_channels
from raysr.importers.optimizers import translate_optimizers
from raysr.importers.options import REQUIRED, Options
from raysr.importers.scoring import translate_scoring

NAME = "BasicSR"

_DATASETS = ("PairedImageDataset", "RealESRGANPairedDataset", "RealESRGANDataset")
_CHANGES_TRAINING = re.compile(r"loss|degrad|blur|noise|jpeg|kernel|sigma|_prob|aug|moa|mixup|cutmix")
_OF_OTHER_MODELS = (*DEGRADATION_KEYS, "high_order_degradation")
_RCAN_NAMES = {
    "num_feat": "n_feats",
    "num_group": "n_resgroups",
    "num_block": "n_resblocks",
    "squeeze_factor": "reduction",
    "img_range": "rgb_range",
}
_SWIN_DEFAULTS = {
    "embed_dim": 96,
    "depths": [6, 6, 6, 6],
    "num_heads": [6, 6, 6, 6],
    "window_size": 7,
    "mlp_ratio": 4.0,
    "upsampler": "",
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
        "drct": Counterpart("drct", unused=_OF_HAT),
        "seemore": Counterpart("seemore_t", {"lr_space": "linear"}),
        "unetdiscriminatorsn": Counterpart("unet"),
        **{f"vggstylediscriminator{size}": Counterpart("vgg") for size in ("", "128", "256")},
    },
    weights_key="params",
    is_closed=True,
)


def translate(root: Options, folder: Path) -> dict[str, Any]:
    model = find_model(root)
    heading, channels, gpus = loop.heading(root), image_channels(root), loop.count_gpus(root)
    train, dataset = root.section("train"), root.section("datasets").section("train")
    generator = NETWORKS.generator(root, heading["scale"].value, folder)
    pairs = _training_set(root, dataset, model)
    patch, batch = pairs["patch"].value, _global_batch(dataset, gpus)
    discriminator = NETWORKS.discriminator(root, patch, folder) if model.is_adversarial else None
    losses = translate_losses(root, model, elements=batch.value // max(gpus, 1) * channels * patch**2)
    if discriminator is None or "adversarial" not in losses:  # one was refused, and the other goes with it
        discriminator = None
        losses.pop("adversarial", None)
    metrics = root.section("val", required=False).section("metrics", required=False)
    values = heading | {
        "data": {
            "train": dataset.located(pairs),
            "val": validation_sets(root) or None,
            "channels": channels if channels != 3 else None,
        },
        "scoring": translate_scoring(metrics, learned=False)[0],
        "generator": root.located(generator, "network_g"),
        "discriminator": root.located(discriminator, "network_d"),
        "losses": root.located(losses, "train"),
        "optimizers": translate_optimizers(train, adversarial=discriminator is not None),
        "train": loop.loop(root, batch, "fp32"),
        "resources": loop.resources(root, gpus),
    }
    _check_the_rest(root, model)
    return values


def _check_the_rest(root: Options, model: Model) -> None:
    """BasicSR ignores a key that it does not know, but a fork's code may read it."""
    train, dataset = root.section("train"), root.section("datasets").section("train")
    if not model.degrades and model.name.startswith("RealESR"):
        ignore_degradation(root, dataset)
    if model.is_fork:
        _check_sharpening(root, model)
        root.ignore("network_d", "gt_size", "tile", "use_amp")
    own_dataset = model.is_fork or dataset_type(dataset) not in _DATASETS
    for options, is_forks in ((root, model.is_fork), (train, model.is_fork), (dataset, own_dataset)):
        unread = options.unread()
        # Forks also change BasicSR's own classes without renaming them.
        suspect = [key for key in unread if _CHANGES_TRAINING.search(key) and key not in _OF_OTHER_MODELS]
        options.refuse_unread(unread if is_forks else suspect)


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
    if str(options.get("task", default="SR")).upper() != "SR" and model.is_fork:
        options.refuse("task", "only `SR` reads its pairs from the folders as they are")
    kind, paired = dataset_type(options), holds_pairs(options)
    if not ("RealESRGAN" in kind and not paired if model.degrades else paired):
        advice = (
            "Use RealESRGANDataset, or set `high_order_degradation: false` for pairs."
            if model.degrades
            else "Use PairedImageDataset; RealESRGANDataset needs a Real-ESRGAN model that degrades."
        )
        options.refuse("type", f"'{kind}' cannot be converted for {model.name}. {advice}")
        paired = not model.degrades  # its folders are then read as the model's usual set would read them
    shrinks = paired and "dataroot_lq" not in options
    if shrinks:
        options.note(
            "type",
            "has no `dataroot_lq`, so MATLAB-style bicubic makes LR. `skip_bad` leaves out images that are "
            "smaller than the patch.",
        )
    patch = (root if model.degrades else options).copy("gt_size", Count, REQUIRED)
    options.ignore("gt_size")  # a model that degrades crops by the `gt_size` of the top level
    return images(options, paired=paired and not shrinks, exact=True) | {
        "skip_bad": shrinks or None,
        "patch": patch,
        "flip": options.copy(options.spelling("use_hflip", "use_flip"), bool, REQUIRED),
        "rotate": options.copy("use_rot", bool, REQUIRED),
        "degradation": translate_degradation(root, options, model.name) if model.degrades else None,
    }


def _global_batch(dataset: Options, gpus: int) -> Any:
    key = dataset.spelling("batch_size_per_gpu", "batch_size")
    return dataset.located(dataset.get(key, Count) * (1 if key == "batch_size" else max(gpus, 1)), key)
