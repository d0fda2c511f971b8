"""Translates the folders of `datasets`, which both programs name alike."""

from typing import Any, Literal

from raysr.experiment.importers.clips import is_scored_on_clips, scored_clips
from raysr.experiment.importers.options import REQUIRED, Options, as_name

LOADER_KEYS = (
    "num_worker_per_gpu",
    "num_worker",
    "dataset_enlarge_ratio",
    "prefetch_mode",
    "prefetch_factor",
    "num_prefetch_queue",
    "pin_memory",
    "persistent_workers",
    "use_shuffle",
    "phase",
    "scale",
)
# Only a training set is cropped and flipped, whatever another one says.
TRAINING_KEYS = ("batch_size_per_gpu", "gt_size", "lq_size", "use_hflip", "use_flip", "use_rot")
_NOT_PAIRS_OF_IMAGES = ("video", "stereo", "burst", "unpaired")


def dataset_type(options: Options) -> str:
    return str(options.get("type", str)).removesuffix("_basicsr")


def holds_pairs(options: Options) -> bool:
    """Forks copy `PairedImageDataset` under names such as `ImageNetPairedDataset`."""
    kind = dataset_type(options).lower()
    return "paired" in kind and not any(word in kind for word in _NOT_PAIRS_OF_IMAGES)


def holds_single_images(options: Options) -> bool:
    return dataset_type(options).lower() == "singleimagedataset"


def pairs(options: Options) -> dict[str, Any]:
    """A paired set's folders. It has no `lr` where bicubic makes that from HR."""
    if str(options.get("task", default="SR")).upper() != "SR":
        options.refuse("task", "only `SR` reads its pairs from the folders as they are")
    is_given = options.get("dataroot_lq", default=None) is not None
    if not is_given and "imagenet" not in dataset_type(options).lower():
        options.refuse(
            "dataroot_lq",
            f"is missing, and a {dataset_type(options)} needs it. To have LR made from HR by bicubic, "
            "write `type: ImageNetPairedDataset`.",
        )
    return images(options, paired=is_given)


def images(options: Options, *, paired: bool) -> dict[str, Any]:
    found = {"hr": options.copy("dataroot_gt", str | list[str], REQUIRED)}
    if paired:
        found["lr"] = options.copy("dataroot_lq", str | list[str], REQUIRED)
    for key, neutral in {"mean": 0, "std": 1}.items():
        if any(value != neutral for value in options.get(key, list[float], [])):
            options.refuse(key, "images stay in [0, 1] here")
    if options.get("color", default=None) == "y":
        options.refuse(
            "color",
            "no network here is given YCbCr's Y. `test_y_channel` scores an RGB network on Y, and "
            "`data.channels: 1` trains on full-range grey.",
        )
    is_basicsrs = dataset_type(options) == "PairedImageDataset"
    listed = "meta_info_file" if is_basicsrs else options.spelling("meta_info", "meta_info_file")
    backend = options.section("io_backend", required=False)
    storage = backend.get("type", Literal["disk", "lmdb", "memcached"], "disk")
    if storage == "lmdb":  # the database's own list decides, and its keys are the same on both sides
        options.ignore(listed, "filename_tmpl")
        return found
    if storage == "memcached":
        options.note("io_backend", "is left out: the folders are read directly, into raysr's own cache")
        backend.discard()
    if options.get("filename_tmpl", str, "{}") != "{}" and paired:
        found["lr_names"] = options.copy("filename_tmpl")
    return found | {"list": options.copy(listed, str)}


def scored_set(root: Options, options: Options) -> dict[str, Any] | None:
    """The pairs of images or of clips that a set holds. None if it holds neither."""
    if is_scored_on_clips(dataset_type(options)):
        return scored_clips(root, options, dataset_type(options))
    return pairs(options) if holds_pairs(options) else None


def validation_sets(root: Options) -> dict[str, Any]:
    datasets, sets = root.section("datasets"), {}
    datasets.ignore(*(key for key in datasets if key.partition("_")[0] == "test"))
    for key in (key for key in datasets if key.partition("_")[0] == "val"):
        options = datasets.section(key)
        section = scored_set(root, options)
        if section is None:
            # Single images have no PSNR in the other program either.
            tell = datasets.note if holds_single_images(options) else datasets.refuse
            tell(
                key,
                f"a {dataset_type(options)} has no pairs to score, so it is left out. To score on degraded "
                "images, add 'data.val.mine={hr: FOLDER, degradation: {}}'.",
            )
            continue
        name = as_name(options.get("name", default=key)) or key
        options.ignore(*TRAINING_KEYS, *LOADER_KEYS)
        sets[f"{name}-{key}" if name in sets else name] = options.located(section)
    return sets
