"""What the losses of both programs share: a weight, and the GAN loss."""

from typing import Any, Literal

from raysr.config.fields import NonNegative
from raysr.experiment.importers.arguments import Counterpart
from raysr.experiment.importers.options import Options
from raysr.losses.catalog import LOSSES

_ON_EACH_VALUE = ("l1", "mse", "charbonnier", "ldl")
_GAN_TYPES = {
    "vanilla": "vanilla",
    "lsgan": "lsgan",
    "wgan": "wgan",
    "wgan_softplus": "softplus",
    "hinge": "hinge",
}


def weighted(options: Options, loss: Counterpart, elements: int, factor: float = 1) -> dict[str, Any]:
    """`elements` counts the values in one GPU's batch of HR patches, which `reduction: sum` adds up."""
    summed = options.get("reduction", Literal["mean", "sum"], "mean") == "sum"
    if summed and loss.name not in _ON_EACH_VALUE:
        options.refuse("reduction", "can only be mean here")
    elif summed:
        options.note("reduction", f"losses are means here, so the weight is multiplied by {elements:,}")
        factor *= elements
    weight = options.located(options.get("loss_weight", NonNegative, 1.0) * factor, "loss_weight")
    return {"type": None, "weight": weight} | loss.translate(options, LOSSES)


def adversarial(options: Options, *, relativistic: bool = False) -> dict[str, Any] | None:
    """None if it was refused."""
    kind = _GAN_TYPES.get(options.get("gan_type", str, "vanilla"))
    if kind is None:
        options.refuse_section("gan_type")
        return None
    if relativistic and kind != "vanilla":
        message = "only `vanilla` has a relativistic form here. Use that, or `model_type: SRGANModel`."
        options.refuse_section("gan_type", message)
        return None
    section = {"weight": options.copy("loss_weight", NonNegative, 1.0)}
    for label, usual in {"real_label": 1.0, "fake_label": 0.0}.items():
        if kind not in ("vanilla", "lsgan"):
            options.ignore(f"{label}_val")
        elif options.get(f"{label}_val", default=usual) != usual:
            section[label] = options.copy(f"{label}_val")
    return Counterpart("relativistic" if relativistic else kind).translate(options, LOSSES) | section
