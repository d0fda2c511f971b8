"""Translates what both programs say alike of the run: its name, GPUs, length and intervals."""

from typing import Any

from raysr.config.fields import Count, Natural, NonNegative
from raysr.importers.options import REQUIRED, Options, as_name
from raysr.styles.catalog import SINGLE_UPSCALER_STYLE


def heading(root: Options) -> dict[str, Any]:
    root.ignore("dist_params", "find_unused_parameters", "auto_resume")
    path = root.section("path", required=False)
    if "resume_state" in path:
        path.note(
            "resume_state",
            "training states are not read, so the run begins at step 1. "
            "To start from that run's weights, set generator.weights to its net_g_* file.",
        )
    path.ignore("ignore_resume_networks")
    return {
        "name": root.located(as_name(root.get("name")), "name"),
        "style": SINGLE_UPSCALER_STYLE,
        "seed": (root if "manual_seed" in root else root.section("train")).copy("manual_seed", Natural),
        "scale": root.copy("scale", Count, REQUIRED),
    }


def count_gpus(root: Options) -> int:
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


def resources(root: Options, gpus: int) -> Any:
    return root.located({0: {"gpus_per_worker": 0}, 1: None}.get(gpus, {"workers": gpus}), "num_gpu")


def loop(root: Options, batch: Any, precision: Any, *, validating: bool = True) -> dict[str, Any]:
    train, logger = root.section("train"), root.section("logger", required=False)
    validation = root.section("val", required=False)
    validation.ignore("pbar", "suffix", *(() if validating else validation))
    logger.ignore("use_tb_logger", "wandb", "save_checkpoint_format")
    saving = logger.copy("save_checkpoint_freq", Count)
    return {
        "steps": train.copy(train.spelling("total_iter", "niter"), Count, REQUIRED),
        "batch_size": batch,
        "ema": train.copy("ema_decay", NonNegative),
        "precision": precision,
        "log_every": logger.copy("print_freq", Count),
        "validate_every": validation.copy("val_freq", Count) if validating else None,
        "checkpoint_every": saving,
        "keep_every": saving,
        "save_outputs": (validating and validation.get("save_img", bool, False)) or None,
    }
