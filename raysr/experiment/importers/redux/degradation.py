"""Translates the on-the-fly degradation into a list of steps, and the mixture of augmentations."""

import math
from typing import Any

from raysr.config.fields import Count, NonNegative
from raysr.data.degradation.config import Chance
from raysr.experiment.importers.chances import kernel_chances, read_chances
from raysr.experiment.importers.options import Options

Step = dict[str, Any]

_MODES = {
    "bilinear": "bilinear",
    "bicubic": "bicubic",
    "nearest-exact": "nearest",
    "lanczos": "lanczos",
    "area": "area",
}
_USUAL_MODES = dict.fromkeys(list(_MODES)[:4], 0.25)
_USUAL_MIXTURE = {"none": 0.4, "mixup": 0.084, "cutmix": 0.084, "resizemix": 0.084, "cutblur": 0.348}
_USUAL_SIZES = [5, 17]
_WIDE_SINC = 13  # a kernel of this size or more may have a lower cutoff
_ROUND_KEYS = (
    *("blur_prob", "resize_prob", "resize_range", "resize_mode_list", "resize_mode_prob"),
    *(
        "gaussian_noise_prob",
        "noise_range",
        "poisson_scale_range",
        "gray_noise_prob",
        "jpeg_prob",
        "jpeg_range",
    ),
)
_KERNEL_KEYS = (
    *("blur_kernel_size", "kernel_list", "kernel_prob", "kernel_range", "sinc_prob", "blur_sigma"),
    *("betag_range", "betap_range"),
)


def translate_degradation(root: Options, dataset: Options) -> list[Step]:
    if root.get("thicklines_prob", Chance, 0):
        root.refuse("thicklines_prob", "no degradation step here thickens lines")
    last_jpeg = _jpeg(root, "2")
    closing = [{"type": "resize", "mode": _modes(root, "3")}]
    if chance := dataset.get("final_sinc_prob", Chance, 0):
        closing.append(_sinc(dataset.get("final_kernel_range", default=_USUAL_SIZES), 3) | {"prob": chance})
    orders = [closing + last_jpeg, last_jpeg + closing]
    return [
        *_sharpening(root),
        *_blur(root, dataset, "", sigma=[0.2, 2]),
        *_resizing(root, "", "hr", chances=[0.2, 0.7, 0.1], factors=[0.4, 1.5]),
        *_noise(root, ""),
        *_jpeg(root, ""),
        *_blur(root, dataset, "2", sigma=[0.2, 1]),
        *_resizing(root, "2", "lr", chances=[0.3, 0.4, 0.3], factors=[0.6, 1.2]),
        *_noise(root, "2"),
        *(
            _one_of([({"type": "sequence", "steps": steps}, 0.5) for steps in orders])
            if last_jpeg
            else closing
        ),
    ]


def ignore_degradation(root: Options, dataset: Options) -> None:
    """Marks the keys that are still unread, because what they belong to is switched off."""
    root.ignore(
        *(key + suffix for key in _ROUND_KEYS for suffix in ("", "2", "3")),
        *("lq_usm", "lq_usm_radius_range", "thicklines_prob", "queue_size"),
        *("high_order_degradations_debug", "high_order_degradations_debug_limit"),
    )
    dataset.ignore(
        *(key + suffix for key in _KERNEL_KEYS for suffix in ("", "2")),
        "final_sinc_prob",
        "final_kernel_range",
    )


def translate_augmentation(train: Options) -> Any:
    train.ignore("moa_debug", "moa_debug_limit")
    if not train.get("use_moa", bool, False):
        train.ignore("moa_augs", "moa_probs")
        return None
    chances = read_chances(train, "moa_augs", "moa_probs", _USUAL_MIXTURE, "augmentation", _USUAL_MIXTURE)
    # Rounded down, so that they never add up to more than 1.
    total = sum(train.get("moa_probs", list[NonNegative], list(_USUAL_MIXTURE.values())))
    mixture: dict[str, Any] = {
        name: math.floor(round(chance / total * 1e6, 3)) / 1e6
        for name, chance in chances.items()
        if name != "none"
    }
    if "cutblur" in mixture:
        mixture["cutblur"] = {"prob": mixture["cutblur"], "invert_prob": 0}
    return train.located(mixture or None, "moa_probs")


def _one_of(steps: list[tuple[Step | None, float]], prob: float = 1) -> list[Step]:
    """One of the steps by its relative chance, where None does nothing; or no step, if nothing is left."""
    kept = [(step, chance) for step, chance in steps if step and chance]
    if not kept:
        return []
    prob = round(prob * sum(chance for _, chance in kept) / sum(chance for _, chance in steps), 6)
    drawn, chances = map(list, zip(*kept, strict=True))
    step = {"type": "one_of", "chances": chances, "steps": drawn} if len(kept) > 1 else kept[0][0]
    return [{"type": None, "prob": prob if prob < 1 else None} | step]


def _sharpening(root: Options) -> list[Step]:
    if not root.get("lq_usm", bool, False):
        return []
    # Its radius is the side of OpenCV's Gaussian kernel, from which OpenCV derives the deviation.
    sides = root.get("lq_usm_radius_range", tuple[Count, Count], (1, 25))
    sigma = [round(0.3 * (side // 2 - 1) + 0.8, 3) for side in sides]
    return [{"type": "sharpen", "sigma": root.located(sigma, "lq_usm_radius_range"), "threshold": 10}]


def _blur(root: Options, dataset: Options, suffix: str, *, sigma: list[float]) -> list[Step]:
    if not (prob := root.get(f"blur_prob{suffix}", Chance, 0)):
        return []
    low, high = dataset.get(f"kernel_range{suffix}", tuple[Count, Count], _USUAL_SIZES)
    blur = {
        "type": "blur",
        "size": dataset.located([low, high], f"kernel_range{suffix}"),
        "sigma": dataset.copy(f"blur_sigma{suffix}", default=sigma),
        "shape": kernel_chances(dataset, suffix),
        "betag": dataset.copy(f"betag_range{suffix}"),
        "betap": dataset.copy(f"betap_range{suffix}"),
    }
    ringing, sizes = dataset.get(f"sinc_prob{suffix}", Chance, 0), range(low | 1, high + 1, 2)
    groups = {
        3: [size for size in sizes if size < _WIDE_SINC],
        5: [size for size in sizes if size >= _WIDE_SINC],
    }
    sincs = [
        (_sinc([group[0], group[-1]], divisor), round(ringing * len(group) / len(sizes), 6))
        for divisor, group in groups.items()
        if group
    ]
    return _one_of([(blur, round(1 - ringing, 6)), *sincs], prob)


def _sinc(sizes: list[int], divisor: int) -> Step:
    return {"type": "sinc", "size": sizes, "cutoff": [round(math.pi / divisor, 2), 3.14]}


def _resizing(
    root: Options, suffix: str, of: str, *, chances: list[float], factors: list[float]
) -> list[Step]:
    up, down, keep = root.get(f"resize_prob{suffix}", tuple[NonNegative, NonNegative, NonNegative], chances)
    key, modes = f"resize_range{suffix}", _modes(root, suffix)
    low, high = root.get(key, tuple[NonNegative, NonNegative], factors)
    larger, smaller = (
        {"type": "resize", "factor": root.located(sorted([end, 1]), key), "of": of, "mode": modes}
        for end in (high, low)
    )
    return _one_of([(larger, up), (smaller, down), (None, keep)])


def _modes(root: Options, suffix: str) -> Any:
    keys = f"resize_mode_list{suffix}", f"resize_mode_prob{suffix}"
    chances = {
        _MODES[name]: chance
        for name, chance in read_chances(root, *keys, _USUAL_MODES, "mode", _MODES).items()
    }
    return chances if len(set(chances.values())) > 1 else list(chances) or None


def _noise(root: Options, suffix: str) -> list[Step]:
    gaussian, grey = (
        root.get(f"gaussian_noise_prob{suffix}", Chance, 0),
        root.copy(f"gray_noise_prob{suffix}"),
    )

    def noise(kind: str, argument: str, key: str) -> Step | None:
        if not any(root.get(key + suffix, tuple[NonNegative, NonNegative], ())):
            return None
        return {"type": kind, argument: root.copy(key + suffix), "gray_prob": grey}

    return _one_of(
        [
            (noise("gaussian_noise", "sigma", "noise_range"), gaussian),
            (noise("poisson_noise", "scale", "poisson_scale_range"), round(1 - gaussian, 6)),
        ]
    )


def _jpeg(root: Options, suffix: str) -> list[Step]:
    if not (prob := root.get(f"jpeg_prob{suffix}", Chance, 1)):
        return []
    return _one_of(
        [({"type": "jpeg", "quality": root.copy(f"jpeg_range{suffix}", default=[75, 95])}, 1)], prob
    )
