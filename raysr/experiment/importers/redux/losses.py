"""Translates the list `train.losses`, or the older `*_opt` sections, into `losses`."""

from typing import Any

from raysr.config.fields import NonNegative, Number
from raysr.config.user_code import is_reference
from raysr.experiment.importers.arguments import Counterpart, as_written
from raysr.experiment.importers.losses import adversarial, weighted
from raysr.experiment.importers.options import Options, as_name

_PERCEPTUAL = Counterpart(
    "perceptual",
    {
        "layers": {"conv1_2": 0.1, "conv2_2": 0.1, "conv3_4": 1, "conv4_4": 1, "conv5_4": 1},
        "criterion": "charbonnier",
        "padding": "replicate",
    },
    {"layer_weights": "layers"},
    {"criterion": {name: {"criterion": name} for name in ("charbonnier", "l1")}},
    {"clip_min": 0},
    ("w_lambda", "num_proj_fd", "phase_weight_fd", "stride_fd"),  # of its other criteria
)
_LOSSES = {
    "l1loss": Counterpart("l1"),
    "mseloss": Counterpart("mse"),
    "charbonnierloss": Counterpart("charbonnier"),
    "psnrloss": Counterpart("psnr", choices={"to_y": {True: {"channel": "y"}, False: {}}}),
    "mssimloss": Counterpart(
        "mssim",
        renamed={"include_luminance": "luminance"},
        choices={"test_y_channel": {True: {}, False: {"channel": "rgb"}}},
        fixed={"downsample": False, "is_prod": True, "color_space": "yiq"},
        unused=("channels",),
    ),
    "fftloss": Counterpart("fft"),
    "ffloss": Counterpart("focal_frequency", {"ave_spectrum": True}),
    "sobeledgeloss": Counterpart("sobel"),
    "colorloss": Counterpart("color", {"pool": 4}, {"scale": "pool"}),
    "cosimloss": Counterpart("cosine"),
    "lumaloss": Counterpart("lightness"),
    "hsluvloss": Counterpart("hsluv", fixed={"blur_strength": 0}),
    "perceptualloss": _PERCEPTUAL,
    "perceptualfp16loss": _PERCEPTUAL,
    "distsloss": Counterpart(
        "dists", fixed={"as_loss": True, "load_weights": True, "use_input_norm": True, "clip_min": 0}
    ),
    "ldlloss": Counterpart("ldl", fixed={"criterion": "l1"}),
}
_STUDIO_CHROMA = 224 / 255


def has_gan_loss(train: Options) -> bool:
    return any(options.get("type", str).lower() == "ganloss" for options in _switched_on(train))


def translate_losses(train: Options, *, elements: int) -> dict[str, Any]:
    """`elements` counts the values in one GPU's batch of HR patches, which `reduction: sum` adds up."""
    losses: dict[str, Any] = {}
    if not (listed := _switched_on(train)):
        raise train.error("losses", "has no loss with a weight other than 0")
    for options in listed:
        kind = options.get("type", str)
        if section := _loss(options, kind, elements):
            own = as_name(kind.partition(":")[2].lower())
            name = own or ("adversarial" if kind.lower() == "ganloss" else _LOSSES[kind.lower()].name)
            if name in losses:
                options.refuse("type", "is listed twice, and traiNNer-redux may keep only one. Remove one.")
            else:
                losses[name] = options.located(section)
    return losses


def _switched_on(train: Options) -> list[Options]:
    older = [key for key in train if train.is_loss(key)]
    if "losses" in train:
        train.ignore(*older)
    listed = train.entries("losses") if "losses" in train else [train.section(key) for key in older]
    for options in listed:
        if options.get("loss_weight", Number) == 0:
            options.discard()
    return [options for options in listed if options.get("loss_weight", Number)]


def _loss(options: Options, kind: str, elements: int) -> dict[str, Any] | None:
    if options.get("loss_weight", Number) < 0:
        options.refuse_section(
            "loss_weight", "a negative weight compares with the enlarged input, as no loss here does"
        )
        return None
    if is_reference(kind):
        return as_written(options) | {"weight": options.copy("loss_weight")}
    if kind.lower() == "ganloss":
        return adversarial(options)
    if kind.lower() not in _LOSSES:
        options.refuse_section()
        return None
    counterpart = _LOSSES[kind.lower()]
    if counterpart is _PERCEPTUAL and options.peek("criterion") not in ("charbonnier", "l1"):
        options.refuse_section("criterion", "can only be charbonnier or l1 here. Left out, it means pd+l1.")
        return None
    return weighted(options, counterpart, elements, _factor(options, counterpart.name))


def _factor(options: Options, name: str) -> float:
    """How many times larger its loss is than the one here."""
    if name == "cosine":
        return float(options.get("cosim_lambda", NonNegative, 5))
    if name == "color":
        return _STUDIO_CHROMA ** (2 if options.peek("criterion") == "l2" else 1)
    return 50 if name == "focal_frequency" else 1
