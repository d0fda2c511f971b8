"""Translates a whole option file into an experiment."""

import logging
from pathlib import Path
from typing import Any

from raysr.config.fields import Count, Natural, NonNegative
from raysr.config.reader import Document, KeyPath
from raysr.importers.basicsr import networks
from raysr.importers.basicsr.data import training_set, validation_sets
from raysr.importers.basicsr.losses import translate_losses
from raysr.importers.basicsr.optimizers import translate_optimizers
from raysr.importers.basicsr.options import REQUIRED, KeyUsage, Located, Options, as_name
from raysr.importers.basicsr.scoring import translate_scoring
from raysr.styles.catalog import SINGLE_UPSCALER_STYLE

log = logging.getLogger(__name__)

_ADVERSARIAL = ("SRGANModel", "ESRGANModel", "RealESRGANModel")
_MODELS = ("SRModel", "SwinIRModel", "RealESRNetModel", *_ADVERSARIAL)
_REFUSED = {
    **dict.fromkeys(
        ("EDVRModel", "VideoBaseModel", "VideoGANModel", "VideoRecurrentModel", "VideoRecurrentGANModel"),
        "video",
    ),
    **dict.fromkeys(("HiFaceGANModel", "StyleGAN2Model", "GFPGANModel"), "face"),
}


def is_option_file(document: Document) -> bool:
    return "model_type" in document.values or "network_g" in document.values


def as_experiment(document: Document, folder: Path) -> Document:
    """Translates an option file and logs the notes. An experiment is returned as it is."""
    if not is_option_file(document):
        return document
    experiment, notes = translate(document, folder)
    for note in notes:
        log.warning("%s", note)
    return experiment


def translate(document: Document, folder: Path) -> tuple[Document, list[str]]:
    """The experiment, and notes on what was left out or differs. Relative paths start from `folder`."""
    usage = KeyUsage()
    root = Options(document, document.values, (), usage)
    origins: dict[KeyPath, str] = {(): document.locate(())}
    values = _unwrap(_experiment(root, folder), (), origins)
    root.note_unread()
    if usage.ignored:
        usage.notes.append(
            f"{origins[()]}: left out, with no effect on what is learned: {', '.join(usage.ignored)}"
        )
    return Document(values, origins), usage.notes


def _experiment(root: Options, folder: Path) -> dict[str, Any]:
    model = _model_type(root)
    adversarial = model in _ADVERSARIAL
    scale, channels, gpus = root.get("scale", Count), networks.image_channels(root), _gpus(root)
    train, dataset = root.section("train"), root.section("datasets").section("train")
    pairs = training_set(root, model)
    patch, batch = pairs["patch"].value, _global_batch(dataset, gpus)
    root.ignore("dist_params", "find_unused_parameters")
    _note_resuming(root.section("path", required=False))
    return {
        "name": root.located(as_name(root.get("name")), "name"),
        "style": SINGLE_UPSCALER_STYLE,
        "seed": (root if "manual_seed" in root else train).copy("manual_seed", Natural),
        "scale": root.located(scale, "scale"),
        "data": {
            "train": dataset.located(pairs),
            "val": validation_sets(root) or None,
            "channels": channels if channels != 3 else None,
        },
        "scoring": translate_scoring(root),
        "generator": root.located(networks.generator(root, scale, folder), "network_g"),
        "discriminator": (
            root.located(networks.discriminator(root, patch, folder), "network_d") if adversarial else None
        ),
        "losses": translate_losses(
            root, model, adversarial=adversarial, elements=batch.value // max(gpus, 1) * channels * patch**2
        ),
        "optimizers": translate_optimizers(train, adversarial=adversarial),
        "train": {
            "steps": train.copy(train.spelling("total_iter", "niter"), Count, REQUIRED),
            "batch_size": batch,
            "ema": train.copy("ema_decay", NonNegative),
            "precision": "fp32",
            **_intervals(root),
        },
        "resources": root.located(
            {0: {"gpus_per_worker": 0}, 1: None}.get(gpus, {"workers": gpus}), "num_gpu"
        ),
    }


def _model_type(root: Options) -> str:
    model: str = root.get("model_type", str).removesuffix("_basicsr")
    if model in _REFUSED:
        raise root.error(
            "model_type",
            f"{model} is a {_REFUSED[model]} model, which raysr does not train. "
            f"It converts {', '.join(_MODELS)}.",
        )
    if model not in _MODELS:
        raise root.error(
            "model_type",
            f"'{model}' cannot be converted. If it trains as one of these does, name that one: "
            f"{', '.join(_MODELS)}.",
        )
    if "train" not in root:
        raise root.error("train", "is missing, so this is a file for testing. `raysr eval` scores weights.")
    return model


def _gpus(root: Options) -> int:
    if root.get("num_gpu") == "auto":
        root.note(
            "num_gpu",
            "`auto` is taken as 1. For N GPUs, set resources.workers=N and multiply train.batch_size by N.",
        )
        return 1
    gpus: int = root.get("num_gpu", Natural)
    if gpus > 1:
        root.note(
            "num_gpu",
            f"becomes {gpus} workers. To train the same on one: resources.workers=1 train.accumulate={gpus}",
        )
    return gpus


def _global_batch(dataset: Options, gpus: int) -> Any:
    key = dataset.spelling("batch_size_per_gpu", "batch_size")
    return dataset.located(dataset.get(key, Count) * (1 if key == "batch_size" else max(gpus, 1)), key)


def _note_resuming(path: Options) -> None:
    if "resume_state" in path:
        path.note(
            "resume_state",
            "BasicSR's training states are not read, so the run begins at step 1. "
            "To start from its weights, set generator.weights to its net_g_*.pth.",
        )
    path.ignore("ignore_resume_networks")


def _intervals(root: Options) -> dict[str, Any]:
    validation, logger = root.section("val", required=False), root.section("logger", required=False)
    validation.ignore("pbar", "suffix")
    logger.ignore("use_tb_logger", "wandb")
    saving = logger.copy("save_checkpoint_freq", Count)
    return {
        "log_every": logger.copy("print_freq", Count),
        "validate_every": validation.copy("val_freq", Count),
        "checkpoint_every": saving,
        "keep_every": saving,
        "save_outputs": validation.get("save_img", bool, False) or None,
    }


def _unwrap(value: Any, path: KeyPath, origins: dict[KeyPath, str]) -> Any:
    """Plain values without the keys that are None. Their lines go into `origins`."""
    if isinstance(value, Located):
        origins[path], value = value.origin, value.value
    if isinstance(value, dict):
        return {key: _unwrap(one, (*path, key), origins) for key, one in value.items() if one is not None}
    return list(value) if isinstance(value, list) else value
