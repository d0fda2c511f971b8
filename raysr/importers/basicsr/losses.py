"""Translates the `*_opt` sections of `train` into `losses`."""

from typing import Any, Literal

from raysr.config.fields import NonNegative
from raysr.importers.basicsr.options import REQUIRED, Options

_PIXEL_LOSSES = {"L1Loss": "l1", "MSELoss": "mse", "CharbonnierLoss": "charbonnier"}
_GAN_TYPES = {
    "vanilla": "vanilla",
    "lsgan": "lsgan",
    "wgan": "wgan",
    "wgan_softplus": "softplus",
    "hinge": "hinge",
}


def translate_losses(root: Options, model: str, *, adversarial: bool, elements: int) -> dict[str, Any]:
    """`elements` counts the values in one GPU's batch of HR patches, which `reduction: sum` adds up."""
    train, losses = root.section("train"), {}

    def add(name: str, options: Options, section: dict[str, Any], switch: str | None) -> None:
        sharpened = switch is not None and _is_sharpened(root, model, switch)
        losses[name] = options.located(section | {"sharpen": sharpened or None})

    if "pixel_opt" in train:
        options = train.section("pixel_opt")
        kind = _PIXEL_LOSSES[_type(options, *_PIXEL_LOSSES)]
        eps = options.copy("eps") if kind == "charbonnier" else None
        add("pixel", options, {"type": kind, "weight": _weight(options, elements), "eps": eps}, "l1_gt_usm")
    ldl = train.spelling("ldl_opt", "artifacts_opt")
    if ldl in train and model == "RealESRGANModel":  # no other model uses it
        options = train.section(ldl)
        _type(options, "L1Loss")
        add("ldl", options, {"type": "ldl", "weight": _weight(options, elements)}, None)
    if "perceptual_opt" in train:
        options = train.section("perceptual_opt")
        features = _features(options)
        for name, default in (("perceptual", 1.0), ("style", 0.0)):
            if weight := options.get(f"{name}_weight", NonNegative, default):
                add(name, options, {"type": name, "weight": weight, **features}, "percep_gt_usm")
    if adversarial:
        options = train.section("gan_opt")
        add("adversarial", options, _adversarial(options, model), "gan_gt_usm")
    if not losses:
        raise root.error("train", "has no loss. Add `pixel_opt` or `perceptual_opt`.")
    return losses


def _is_sharpened(root: Options, model: str, switch: str) -> bool:
    if model == "RealESRGANModel":
        return bool(root.get(switch, bool, switch != "gan_gt_usm"))
    # RealESRNetModel sharpens only the images that it degrades.
    degrades = model == "RealESRNetModel" and root.get("high_order_degradation", bool, True)
    return bool(degrades and root.get("gt_usm", bool))


def _type(options: Options, *known: str) -> str:
    kind: str = options.get("type", str)
    if kind not in known:
        raise options.error(
            "type",
            f"'{kind}' cannot be converted. Use {' or '.join(known)} here, and put your own loss "
            "into the converted file as `type: module:Class`.",
        )
    return kind


def _weight(options: Options, elements: int) -> Any:
    summed = options.get("reduction", Literal["mean", "sum"], "mean") == "sum"
    if summed:
        options.note("reduction", f"losses are means here, so the weight is multiplied by {elements:,}")
    weight = options.get("loss_weight", NonNegative, 1.0)
    return options.located(weight * elements if summed else weight, "loss_weight")


def _features(options: Options) -> dict[str, Any]:
    _type(options, "PerceptualLoss")
    if (backbone := options.get("vgg_type", str, "vgg19")) != "vgg19":
        raise options.error(
            "vgg_type",
            f"only vgg19 has BasicSR's layers here, not {backbone}. Convert with vgg19, then give the loss "
            "a timm model as its `backbone`.",
        )
    for key, usual in {"use_input_norm": True, "range_norm": False}.items():
        if options.get(key, bool, usual) != usual:
            options.note(key, "is left out: VGG19 always gets ImageNet's normalisation, so this loss differs")
    return {
        "layers": options.copy("layer_weights", dict[str, NonNegative], REQUIRED),
        "criterion": options.copy("criterion", Literal["l1", "l2"]),
    }


def _adversarial(options: Options, model: str) -> dict[str, Any]:
    _type(options, "GANLoss")
    kind = _GAN_TYPES[options.get("gan_type", Literal[tuple(_GAN_TYPES)])]
    if model == "ESRGANModel" and kind != "vanilla":
        raise options.error(
            "gan_type", "only `vanilla` has a relativistic form here. Use that, or `model_type: SRGANModel`."
        )
    section = {
        "type": "relativistic" if model == "ESRGANModel" else kind,
        "weight": options.copy("loss_weight", NonNegative, 1.0),
    }
    for label, usual in {"real_label": 1.0, "fake_label": 0.0}.items():
        if kind not in ("vanilla", "lsgan"):
            options.ignore(f"{label}_val")
        elif options.get(f"{label}_val", default=usual) != usual:
            section[label] = options.copy(f"{label}_val")
    return section
