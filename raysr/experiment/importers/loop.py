"""Translates what both programs say alike of the run: its name, GPUs, length and intervals."""

from typing import Any

from raysr.config.fields import Count, Natural, NonNegative
from raysr.experiment.importers.options import REQUIRED, Options, as_name
from raysr.styles.catalog import SINGLE_UPSCALER_STYLE

# Both programs fill these in themselves, and a run's copy of its options can hold them.
_OUTPUT_FOLDERS = (
    *("root", "experiments_root", "results_root", "models", "resume_models", "training_states"),
    *("log", "visualization"),
)
LAUNCH_KEYS = (
    "dist_params",
    "find_unused_parameters",
    "auto_resume",
    "dist",
    "rank",
    "world_size",
    "is_train",
)
# `window_size` says how a fork pads its validation images, which each network here does for itself.
VALIDATION_KEYS = ("pbar", "suffix", "window_size")


def heading(root: Options) -> dict[str, Any]:
    root.ignore(*LAUNCH_KEYS)
    path = root.section("path", required=False)
    if path.get("resume_state", default=None):
        path.refuse(
            "resume_state",
            "another program's training state cannot be continued, so the run would begin again at step 1. "
            "To start from that run's weights, remove this key and set `pretrain_network_g` to its net_g_* "
            "file, and a GAN's `pretrain_network_d` to its net_d_* file.",
        )
    path.ignore("ignore_resume_networks", *_OUTPUT_FOLDERS)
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


def precision(options: Options) -> Any:
    """From `use_amp` and `amp_bf16` in this section."""
    in_bf16 = options.get("amp_bf16", bool, False)
    if not options.get("use_amp", bool, False):
        return "fp32"
    return options.located("bf16" if in_bf16 else "fp16", "use_amp")


def loop(root: Options, batch: Any, precision: Any, *, validating: bool = True) -> dict[str, Any]:
    train, logger = root.section("train"), root.section("logger", required=False)
    validation = root.section("val", required=False)
    validation.ignore(*VALIDATION_KEYS, *(() if validating else validation))
    logger.ignore(*(key for key in logger if key not in ("print_freq", "save_checkpoint_freq")))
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
