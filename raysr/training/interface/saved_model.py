"""A trained model as its weights file describes it, and what the commands can do with it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from raysr.errors import InputError
from raysr.networks.catalog import GeneratorConfig, NetworkConfig
from raysr.networks.tiling import PROBE_SIDE, Enlargement
from raysr.storage.paths import StoredPath
from raysr.training.interface.validator import Validator
from raysr.training.modes import folding_parts, in_mode
from raysr.weights.files import load_weights
from raysr.weights.layouts import State, fitted_to

if TYPE_CHECKING:
    from raysr.training.interface.style import Style


class TensorSignature(NamedTuple):
    name: str
    shape: tuple[int, ...]
    """-1 is any size."""
    dtype: str = "float32"


class SavedModel:
    """A weights file of one style. Each command's method refuses, unless the style's subclass overrides it.

    It is made from the description alone, importing no user's code but a style. `load` adds the module.
    """

    NetworkSection: ClassVar[type[NetworkConfig]] = GeneratorConfig
    """The section that the description's `network` is."""
    scoring_options: ClassVar[tuple[str, ...]] = ()
    """The options of `raysr eval` and `raysr compare` that `validators` takes. Others are refused."""
    module: nn.Module
    """In eval mode, on `device`."""
    device: torch.device
    style: "type[Style[Any]]"

    def __init__(self, description: dict[str, Any], file: StoredPath) -> None:
        self.description = description
        self.file = file
        self.trusts: Callable[[str], bool] = lambda reference: False
        """Whether a `module:Name` that the description holds may be imported."""

    @classmethod
    def record(cls, style: "Style[Any]", module: nn.Module) -> dict[str, Any]:
        """What the description holds beside the values of `Style.saved_model`."""
        return {}

    def signature(self) -> tuple[list[TensorSignature], TensorSignature] | None:
        """The module's arguments in order, and its output. None where they are not known."""
        return None

    def known_signature(self) -> tuple[list[TensorSignature], TensorSignature]:
        if not (signature := self.signature()):
            raise self.refusal(
                "say what its inputs are, so no export can be checked. Give it a `Model` with a `signature`."
            )
        return signature

    def example_inputs(self, count: int) -> list[Tensor]:
        """A batch of the module's arguments on the CPU, drawn from torch's global generator."""
        return [
            # As integers, these are all 0.
            torch.rand(count, *(PROBE_SIDE if side < 0 else side for side in shape[1:])).to(
                getattr(torch, kind)
            )
            for _, shape, kind in self.known_signature()[0]
        ]

    def build(self) -> nn.Module:
        """The module of `Style.saved_model`, ready for its state dict. Reads no other file."""
        network: nn.Module = self.NetworkSection.model_validate(self.description["network"]).build()
        return network

    def state_in(self, networks: Mapping[str, State]) -> State:
        """The module's state dict, from those of a checkpoint's networks."""
        return networks["generator"]

    def load(self, state: State, device: torch.device) -> Self:
        try:
            module = self.build()
        except (ValidationError, KeyError) as error:
            raise InputError(f"{self.file} describes a model that cannot be rebuilt: {error}") from None
        kind = self.description.get("network", {}).get("type", "")
        load_weights(module, fitted_to(kind, module, state), strict=True, source=str(self.file))
        self.module, self.device = module.eval().requires_grad_(False).to(device), device
        return self

    def state(self) -> State:
        """The module's weights as a file holds them, which is before `eval` has folded any of its layers."""
        folding = folding_parts(self.module)
        with torch.no_grad(), in_mode(folding, training=True):
            return copy.deepcopy(self.module.state_dict()) if folding else self.module.state_dict()

    def refusal(self, action: str) -> InputError:
        return InputError(f"{self.file} is a {self.description['style']} model, which does not {action}")

    @property
    def upscales(self) -> bool:
        return "scale" in self.description

    @property
    def scale(self) -> int:
        """How many times a model that upscales enlarges its input."""
        if not self.upscales:
            raise self.refusal("enlarge images")
        return int(self.description["scale"])

    @property
    def protocol(self) -> dict[str, Any]:
        """How it was scored in training. Empty for another program's weights."""
        return dict(self.description.get("facts", {}).get("protocol", {}))

    def validators(
        self, models: Sequence["SavedModel | None"], options: Mapping[str, Any]
    ) -> list[Validator]:
        """For `raysr eval`: a validator for each model of the table that this one is in. None is bicubic."""
        raise self.refusal("work with `raysr eval`")

    def own_sets(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """From its run's resolved file, each validation set by name, as `validators` gets it under `set`."""
        return dict(values.get("data", {}).get("val", {}))

    def write_samples(
        self, out: StoredPath, *, count: int, seed: int, only: str | None, overwrite: bool = False
    ) -> None:
        """For `raysr sample`. `only` is the name of a class."""
        raise self.refusal("generate images from noise")

    def write_embeddings(
        self, images: str, out: StoredPath, *, batch_size: int, skip_bad: bool
    ) -> tuple[int, int]:
        """For `raysr embed`. Gives the number of embeddings and their length."""
        raise self.refusal("give embeddings")


class FolderUpscaler(SavedModel, ABC):
    """A model for which `raysr upscale` makes each picture from a folder of frames."""

    @abstractmethod
    def input_shape(self, side: int) -> tuple[int, ...]:
        """The shape of a batch of one square input."""

    def example_inputs(self, count: int) -> list[Tensor]:
        return [torch.rand(count, *self.input_shape(PROBE_SIDE)[1:])]

    @abstractmethod
    def find_inputs(self, root: Path) -> dict[Path, list[Path]]:
        """Each input folder at or below `root`, with its files."""

    @abstractmethod
    def enlargement(self, folder: Path) -> Enlargement: ...
