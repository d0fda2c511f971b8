"""Translates `datasets` into `data`."""

from typing import Any, Literal

from raysr.config.fields import Count
from raysr.importers.basicsr.degradation import translate_degradation
from raysr.importers.basicsr.options import REQUIRED, Options, as_name

_PAIRED = ("PairedImageDataset", "RealESRGANPairedDataset")
_LOADER_KEYS = (
    "num_worker_per_gpu",
    "num_worker",
    "dataset_enlarge_ratio",
    "prefetch_mode",
    "num_prefetch_queue",
    "pin_memory",
    "persistent_workers",
    "use_shuffle",
)


def training_set(root: Options, model: str) -> dict[str, Any]:
    options = root.section("datasets").section("train")
    options.ignore("name", *_LOADER_KEYS)
    kind = dataset_type(options)
    degraded = model.startswith("RealESR") and root.get("high_order_degradation", bool, True)
    if kind not in (("RealESRGANDataset",) if degraded else _PAIRED):
        advice = (
            "Use RealESRGANDataset, or set `high_order_degradation: false` for pairs."
            if degraded
            else f"Use {' or '.join(_PAIRED)}; RealESRGANDataset needs a Real-ESRGAN model that degrades."
        )
        raise options.error("type", f"'{kind}' cannot be converted for {model}. {advice}")
    patch = (root if degraded else options).copy("gt_size", Count, REQUIRED)
    if degraded:  # the model crops, by the `gt_size` of the top level
        options.ignore("gt_size")
    return _images(options, paired=not degraded) | {
        "patch": patch,
        "flip": options.copy(options.spelling("use_hflip", "use_flip"), bool, REQUIRED),
        "rotate": options.copy("use_rot", bool, REQUIRED),
        "degradation": translate_degradation(root, options, model) if degraded else None,
    }


def validation_sets(root: Options) -> dict[str, Any]:
    datasets, sets = root.section("datasets"), {}
    for key in (key for key in datasets if key.partition("_")[0] == "val"):
        options = datasets.section(key)
        if (kind := dataset_type(options)) not in _PAIRED:
            datasets.note(
                key,
                f"a {kind} has no pairs to score, so it is left out. To score on degraded images, add "
                "'data.val.mine={hr: FOLDER, degradation: {}}'.",
            )
            continue
        name = as_name(options.get("name", default=key)) or key
        options.ignore("batch_size_per_gpu", *_LOADER_KEYS)
        sets[f"{name}-{key}" if name in sets else name] = options.located(_images(options, paired=True))
    return sets


def dataset_type(options: Options) -> str:
    return str(options.get("type", str)).removesuffix("_basicsr")


def _images(options: Options, *, paired: bool) -> dict[str, Any]:
    images = {"hr": options.copy("dataroot_gt", str, REQUIRED)}
    if paired:
        images["lr"] = options.copy("dataroot_lq", str, REQUIRED)
    for key in ("mean", "std"):
        if key in options:
            options.note(key, "is left out: images stay in [0, 1], so this trains differently")
    if "color" in options:
        options.note("color", "is left out: `data.channels: 1` gives full-range grey, not YCbCr's Y")
    listed = "meta_info_file" if dataset_type(options) == "PairedImageDataset" else "meta_info"
    backend = options.section("io_backend", required=False)
    storage = backend.get("type", Literal["disk", "lmdb", "memcached"], "disk")
    if storage == "lmdb":  # the database's own list decides, and its keys are the same on both sides
        options.ignore(listed, "filename_tmpl")
        return images
    if storage == "memcached":
        options.note("io_backend", "is left out: the folders are read directly, into raysr's own cache")
    if paired and options.get("filename_tmpl", str, "{}") != "{}":
        images["lr_names"] = options.copy("filename_tmpl")
    return images | {"list": options.copy(listed, str)}
