"""Translates Real-ESRGAN's keys, at the top level and under `datasets.train`, into `degradation`."""

from typing import Any

from raysr.data.degradation.config import KERNEL_SHAPES
from raysr.experiment.importers.chances import kernel_chances
from raysr.experiment.importers.options import REQUIRED, Options

_KERNEL_KEYS = ("sinc_prob", "blur_sigma", "betag_range", "betap_range")
_MODEL_KEYS = (
    "resize_prob",
    "resize_range",
    "gaussian_noise_prob",
    "noise_range",
    "poisson_scale_range",
    "gray_noise_prob",
    "jpeg_range",
)
DEGRADATION_KEYS = (
    *(
        key + suffix
        for key in (*_KERNEL_KEYS, *_MODEL_KEYS, "blur_kernel_size", "kernel_list", "kernel_prob")
        for suffix in ("", "2")
    ),
    *("second_blur_prob", "final_sinc_prob", "queue_size"),
)


def translate_degradation(root: Options, dataset: Options, model: str) -> dict[str, Any]:
    # Real-ESRGAN's queue mixes batches, since it resizes each batch as one. raysr resizes each sample.
    root.ignore("queue_size")
    return {
        "sharpen": root.copy("gt_usm", bool, REQUIRED) if model == "RealESRNetModel" else True,
        "first": _round(root, dataset, ""),
        "second": {"blur_prob": root.copy("second_blur_prob")} | _round(root, dataset, "2"),
        "final_sinc_prob": dataset.copy("final_sinc_prob"),
    }


def _round(root: Options, dataset: Options, suffix: str) -> dict[str, Any]:
    if dataset.get(f"blur_kernel_size{suffix}", default=21) != 21:
        dataset.note(
            f"blur_kernel_size{suffix}",
            "is left out: BasicSR ignores it and draws sizes from 7 to 21. Here `kernel_range` sets them.",
        )
    chances = kernel_chances(dataset, suffix)
    in_order = [chances.get(shape, 0.0) for shape in KERNEL_SHAPES]
    return (
        {"kernel_prob": dataset.located(in_order, f"kernel_prob{suffix}")}
        | {key: dataset.copy(key + suffix) for key in _KERNEL_KEYS}
        | {key: root.copy(key + suffix) for key in _MODEL_KEYS}
    )
