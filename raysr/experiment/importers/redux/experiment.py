"""Translates a training file of traiNNer-redux."""

from pathlib import Path
from typing import Any

from raysr.config.fields import Count, Natural, Positive
from raysr.experiment.importers import loop
from raysr.experiment.importers.arguments import Counterpart
from raysr.experiment.importers.clips import REDUX_SET, training_clips
from raysr.experiment.importers.datasets import LOADER_KEYS, dataset_type, images, validation_sets
from raysr.experiment.importers.networks import Networks, drop_half_a_gan, image_channels
from raysr.experiment.importers.optimizers import translate_optimizers
from raysr.experiment.importers.options import Options
from raysr.experiment.importers.redux.degradation import (
    ignore_degradation,
    translate_augmentation,
    translate_degradation,
)
from raysr.experiment.importers.redux.losses import has_gan_loss, translate_losses
from raysr.experiment.importers.scoring import translate_scoring

NAME = "traiNNer-redux"

_PLKSR_UPSAMPLERS = {"upsampler": {"pixelshuffle": {}, "dysample": {"dysample": True}}}
_MOSR_UPSAMPLERS = {
    "upsampler": {
        theirs: {"upsampler": ours}
        for theirs, ours in {
            "pixelshuffle": "ps",
            "dysample": "dys",
            "geoensemblepixelshuffle": "gps",
        }.items()
    }
}
NETWORKS = Networks(
    {
        **{
            name: Counterpart(name, {"init": "basicsr"})
            for name in ("compact", "ultracompact", "superultracompact")
        },
        **{
            name: Counterpart(name, {"upsampler": "ps"}, choices=_MOSR_UPSAMPLERS)
            for name in ("mosr", "mosr_t")
        },
        "realplksr": Counterpart("realplksr", {"layer_norm": True}, choices=_PLKSR_UPSAMPLERS),
        "realplksr_tiny": Counterpart("realplksr_tiny", choices=_PLKSR_UPSAMPLERS),
        "dat_light": Counterpart("dat_light", {"upsampler": "pixelshuffle"}),
        "rcan": Counterpart("rcan", {"norm": False}),
        "span": Counterpart("span", {"feature_channels": 52, "norm": False}),
        "unetdiscriminatorsn": Counterpart("unet"),
        "vggstylediscriminator": Counterpart("vgg"),
    },
    weights_key=None,
    is_closed=False,
    gives_scale=True,
)
# The families that it trains in bf16 even where the file asks for fp16, in which they overflow.
_WITHOUT_FP16 = (
    *("atd", "dat", "dctlsa", "drct", "grl", "hat", "moesr", "rcan", "rgt", "seemore", "swin"),
    *("fdat_light", "fdat_medium", "fdat_large", "fdat_xl"),
    *("dwt", "elan", "emt", "hit_s", "rhat", "srformer", "srhcnet", "sst_large_plus", "tscunet"),
)
_WITHOUT_EFFECT = ("model_type", "use_channels_last", "fast_matmul", "compile_mode", "detect_anomaly", "onnx")
_EMA_POWER = 10  # its default, which gives the full decay from the second step


def is_its_file(values: dict[str, Any]) -> bool:
    """Its files have no `model_type`. One that has is taken only for its list of losses."""
    train, validation = (each if isinstance(each, dict) else {} for each in map(values.get, ("train", "val")))
    is_marked = (
        "use_amp" in values or "val_enabled" in validation or "'lq_size'" in str(values.get("datasets"))
    )
    return isinstance(train.get("losses"), list) or (is_marked and "model_type" not in values)


def translate(root: Options, folder: Path, networks: Networks) -> dict[str, Any]:
    heading, channels, gpus = loop.heading(root), image_channels(root), loop.count_gpus(root)
    train, dataset = root.section("train"), root.section("datasets").section("train")
    scale, each = heading["scale"].value, dataset.get("batch_size_per_gpu", Count)
    generator = networks.generator(root, scale, folder)
    pairs = _training_set(root, dataset, scale)
    patch = pairs["patch"].value
    discriminator = networks.discriminator(root, patch, folder) if has_gan_loss(train) else None
    losses = translate_losses(train, elements=each * channels * patch**2)
    discriminator = drop_half_a_gan(root, discriminator, losses)
    clip = train.copy("grad_clip_max_norm", Positive, 100) if train.get("grad_clip", bool, False) else None
    accumulate = dataset.get("accum_iter", Count, 1)
    batch = dataset.located(each * accumulate * max(gpus, 1), "batch_size_per_gpu")
    sets, scoring, metrics, deciding = _validation(root)
    values = heading | {
        "data": {
            "train": dataset.located(pairs),
            "val": sets or None,
            "augment": translate_augmentation(train),
            "channels": channels if channels != 3 else None,
        },
        "scoring": scoring,
        "metrics": metrics or None,
        "generator": root.located(generator, "network_g"),
        "discriminator": root.located(discriminator, "network_d"),
        "losses": train.located(losses, "losses"),
        "optimizers": translate_optimizers(train, adversarial=discriminator is not None, clip=clip),
        "train": loop.loop(root, batch, _precision(root), validating=bool(sets))
        | {
            "accumulate": dataset.copy("accum_iter") if accumulate > 1 else None,
            "compile": root.get("use_compile", bool, False) or None,
            "deterministic": "warn" if root.get("deterministic", bool, False) else None,
            "ema_warmup": _ema_warmup(train),
            "metric": deciding,
        },
        "resources": loop.resources(root, gpus),
    }
    _check_further_keys(root, train)
    return values


def _training_set(root: Options, options: Options, scale: int) -> dict[str, Any]:
    options.ignore("name", *LOADER_KEYS)
    degraded, kind = root.get("high_order_degradation", bool, False), dataset_type(options).lower()
    if kind not in (
        ("realesrgandataset", "realesrganpaireddataset") if degraded else ("pairedimagedataset", REDUX_SET)
    ):
        options.refuse(
            "type",
            f"'{kind}' cannot be converted. Use pairedimagedataset or {REDUX_SET}, or realesrgandataset "
            "together with `high_order_degradation: true`.",
        )
    key = options.spelling("lq_size", "gt_size")
    patch = options.located(options.get(key, Count) * (scale if key == "lq_size" else 1), key)
    if kind == REDUX_SET and not degraded:
        found = training_clips(options, kind)
    else:
        found = images(options, paired=not degraded) | {
            "frames": _degraded_frames(root) if degraded else None
        }
    found |= {
        "patch": patch,
        "flip": options.copy("use_hflip", bool),
        "rotate": options.copy("use_rot", bool),
        "degradation": translate_degradation(root, options) if degraded else None,
    }
    options.ignore("gt_size", "dataroot_lq")
    ignore_degradation(root, options)
    return found


def _degraded_frames(root: Options) -> Any:
    """Its templates that degrade give a video network single images. Their validation set has the length."""
    datasets = root.section("datasets")
    for key in datasets:
        written = datasets.peek(key)
        if isinstance(written, dict) and str(written.get("type")).lower() == REDUX_SET:
            frames = written.get("clip_size")
            datasets.section("train").note(
                "type",
                f"reads single images there, which a video network cannot take. Here it reads clips of "
                f"{frames} frames, as in the validation set, and degrades each clip as a whole.",
            )
            return datasets.located(frames, key, "clip_size")
    return None


def _validation(root: Options) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any], str | None]:
    """The sets, the protocol, the added scores, and the one of those that picks the best weights."""
    datasets, options = root.section("datasets"), root.section("val", required=False)
    if not options.get("val_enabled", bool, False):
        if unused := [key for key in datasets if key.partition("_")[0] == "val"]:
            options.note("val_enabled", "is off, so nothing is scored and the last weights are the result")
        datasets.ignore(*unused)
        return {}, {"channel": "rgb"}, {}, None
    options.ignore("tile_size", "tile_overlap")  # raysr turns to tiles when memory runs out
    sets = validation_sets(root)
    if not options.get("metrics_enabled", bool, False):
        options.ignore("metrics")
        return sets, {"channel": "rgb"}, {}, None
    scoring, metrics = translate_scoring(options.section("metrics", required=False), learned=True)
    has_own = "border" in scoring  # the file names PSNR or SSIM
    return sets, scoring, metrics, None if has_own else next(iter(metrics), None)


def _precision(root: Options) -> Any:
    asked = loop.precision(root)
    name = root.section("network_g").get("type", str).rpartition(".py:")[2]
    overflows = name.lower().startswith(_WITHOUT_FP16)
    return root.located("bf16", "use_amp") if overflows and asked != "fp32" else asked


def _ema_warmup(train: Options) -> dict[str, Any] | None:
    if not train.get("ema_decay", default=0):
        train.ignore("ema_power", "ema_update_after_step")
        return None
    return {
        "power": train.copy("ema_power", Positive, _EMA_POWER),
        "after": train.copy("ema_update_after_step", Natural),
    }


def _check_further_keys(root: Options, train: Options) -> None:
    for key in ("input_pixel_format", "output_pixel_format"):
        if root.get(key, str, "rgb") != "rgb":
            root.refuse(key, "can only be rgb here")
    root.ignore(*_WITHOUT_EFFECT)
    train.ignore("grad_clip_max_norm", "restart_scheduler", "adaptive_d_ema_decay", "adaptive_d_threshold")
