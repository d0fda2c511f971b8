"""Translates the `*_opt` sections of `train` into `losses`."""

from typing import Any

from raysr.config.fields import NonNegative
from raysr.experiment.importers.arguments import Counterpart
from raysr.experiment.importers.basicsr.model import Model
from raysr.experiment.importers.losses import adversarial, weighted
from raysr.experiment.importers.options import REQUIRED, Options
from raysr.losses.catalog import LOSSES

_PIXEL_LOSSES = {
    "L1Loss": Counterpart("l1"),
    "MSELoss": Counterpart("mse"),
    "CharbonnierLoss": Counterpart("charbonnier"),
    "PSNRLoss": Counterpart("psnr", choices={"toY": {True: {"channel": "y"}, False: {}}}),
    "FFTLoss": Counterpart("fft"),
}
_VGG = {"vgg_type": "vgg19", "use_input_norm": True, "range_norm": False}
_BASICSRS = ("pixel_opt", "perceptual_opt", "gan_opt", "ldl_opt", "artifacts_opt")


def translate_losses(root: Options, model: Model, *, elements: int) -> dict[str, Any]:
    """`elements` counts the values in one GPU's batch of HR patches, which `reduction: sum` adds up."""
    train, losses = root.section("train"), {}

    def add(name: str, options: Options, section: dict[str, Any] | None, switch: str | None) -> None:
        sharpened = switch is not None and _is_sharpened(root, model, switch)
        if section is not None:
            losses[name] = options.located(section | {"sharpen": sharpened or None})

    def add_weighted(name: str, options: Options, known: dict[str, Counterpart], switch: str | None) -> None:
        loss = known.get(options.get("type", str))
        if loss is None:
            options.refuse_section()
        add(name, options, weighted(options, loss, elements) if loss else None, switch)

    for name, known in {"pixel": _PIXEL_LOSSES, "fft": {"FFTLoss": _PIXEL_LOSSES["FFTLoss"]}}.items():
        if f"{name}_opt" in train:
            add_weighted(name, train.section(f"{name}_opt"), known, "l1_gt_usm")
    ldl = train.spelling("ldl_opt", "artifacts_opt")
    if ldl in train and (model.is_fork or model.name == "RealESRGANModel"):  # BasicSR's others ignore it
        add_weighted("ldl", train.section(ldl), {"L1Loss": Counterpart("ldl")}, None)
    if "perceptual_opt" in train:
        options = train.section("perceptual_opt")
        for name, section in _on_features(options).items():
            add(name, options, section, "percep_gt_usm")
    if model.is_adversarial:
        options = train.section("gan_opt")
        if options.get("type", str) == "GANLoss":
            gan = adversarial(options, relativistic=model.name == "ESRGANModel")
            add("adversarial", options, gan, "gan_gt_usm")
        else:
            options.refuse_section()
    # Forks add losses to BasicSR's own models too, without renaming those.
    others = [key for key in train.unread() if key not in _BASICSRS and train.is_loss(key)]
    train.refuse_switched_on(others)
    for key in (key for key in train.unread() if key in _BASICSRS and not model.is_fork):
        train.note(key, f"is left out, since BasicSR's {model.name} ignores it too")
    if not (losses or train.has_refusals):
        raise root.error("train", "has no loss. Add `pixel_opt` or `perceptual_opt`.")
    return losses


def _is_sharpened(root: Options, model: Model, switch: str) -> bool:
    if model.name == "RealESRGANModel":
        return bool(root.get(switch, bool, switch != "gan_gt_usm"))
    # RealESRNetModel sharpens only the images that it degrades.
    return bool(model.degrades and root.get("gt_usm", bool))


def _on_features(options: Options) -> dict[str, dict[str, Any]]:
    if options.get("type", str) != "PerceptualLoss":
        options.refuse_section()
        return {}
    if options.get("criterion", str, "l1") not in ("l1", "l2"):
        options.refuse_section("criterion")
        return {}
    weights = {
        name: options.get(f"{name}_weight", NonNegative, default)
        for name, default in (("perceptual", 1.0), ("style", 0.0))
    }
    if not any(weights.values()):
        options.discard()
        return {}
    features = {
        "layers": options.copy("layer_weights", dict[str, NonNegative], REQUIRED),
        "criterion": options.copy("criterion"),
    }
    features |= Counterpart("perceptual", fixed=_VGG).translate(options, LOSSES)
    return {
        name: {"type": name, "weight": share} | features | {"type": name}
        for name, share in weights.items()
        if share
    }
