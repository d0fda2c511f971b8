"""Which of BasicSR's models a file trains, or which of them a fork's model trains like."""

from dataclasses import dataclass

from raysr.experiment.importers.clips import BASICSR_TRAINING_SETS
from raysr.experiment.importers.datasets import dataset_type
from raysr.experiment.importers.options import Options

USM_SWITCHES = ("gt_usm", "l1_gt_usm", "percep_gt_usm", "gan_gt_usm")

_RECURRENT = ("VideoRecurrentModel", "VideoRecurrentGANModel")
_OF_VIDEO = ("VideoBaseModel", "EDVRModel", "VideoGANModel", *_RECURRENT)
_MODELS = (
    "SRModel",
    "SwinIRModel",
    "RealESRNetModel",
    "SRGANModel",
    "ESRGANModel",
    "RealESRGANModel",
    *_OF_VIDEO,
)
_OF_FACES = ("HiFaceGANModel", "StyleGAN2Model", "GFPGANModel")


@dataclass(frozen=True)
class Model:
    name: str
    """One of BasicSR's own."""
    is_fork: bool
    """Whether the file names another, whose code may read keys that BasicSR ignores."""
    degrades: bool

    @property
    def is_adversarial(self) -> bool:
        return self.name.endswith("GANModel")

    @property
    def takes_clips(self) -> bool:
        return self.name in _OF_VIDEO

    @property
    def is_recurrent(self) -> bool:
        return self.name in _RECURRENT


def find_model(root: Options) -> Model:
    written: str = root.get("model_type", str).removesuffix("_basicsr")
    if written in _OF_FACES:
        raise root.error(
            "model_type",
            f"{written} is a face model, which raysr does not train. "
            f"It converts {', '.join(_MODELS)}, and forks of those.",
        )
    name = written if written in _MODELS else _nearest(root, written)
    if name != written:
        root.note(
            "model_type",
            f"{written} is no part of BasicSR 1.4.2. By its keys it trains as {name} does. "
            "Whatever else its code does without a key is not carried over.",
        )
    degrades = name.startswith("RealESR") and root.get("high_order_degradation", bool, True)
    return Model(name, name != written, degrades)


def _nearest(root: Options, written: str) -> str:
    adversarial = "gan_opt" in root.section("train") and "network_d" in root
    dataset = dataset_type(root.section("datasets").section("train"))
    if "RealESRGAN" in dataset or any(key in root for key in ("high_order_degradation", *USM_SWITCHES)):
        return "RealESRGANModel" if adversarial else "RealESRNetModel"
    if dataset in BASICSR_TRAINING_SETS and "Recurrent" in dataset:
        return "VideoRecurrentGANModel" if adversarial else "VideoRecurrentModel"
    if dataset in BASICSR_TRAINING_SETS:
        return "VideoGANModel" if adversarial else "EDVRModel"
    if not adversarial:
        return "SRModel"
    return "ESRGANModel" if "ESRGAN" in written.upper().replace("REALESRGAN", "") else "SRGANModel"
