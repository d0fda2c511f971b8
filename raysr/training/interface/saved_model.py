"""A trained model as its card describes it, and the protocols by which it says what it can do."""

import copy
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self, TypeVar, runtime_checkable

import numpy as np
import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor, nn

from raysr.config.code_copy import CodeCopy
from raysr.errors import InputError
from raysr.networks.tiling import PROBE_SIDE, Enlargement
from raysr.records.card import ModelCard
from raysr.records.folder import TrialFolder
from raysr.records.scores import protocol_in
from raysr.records.settings import Settings
from raysr.storage.paths import StoredPath
from raysr.training.interface.validator import Validator
from raysr.training.modes import folding_parts, in_mode
from raysr.weights.files import load_weights
from raysr.weights.layouts import State, fitted_to, with_prefixes

if TYPE_CHECKING:
    from raysr.training.interface.style import Style
    from raysr.training.interface.style_config import StyleConfig

log = logging.getLogger(__name__)

ValuesT = TypeVar("ValuesT", bound=BaseModel)
Overrides = Mapping[str, Any]
"""By dotted key of an experiment file, the values that a command scores with in place of the run's."""

# They describe the run and not the model, and may name code that loading should not need.
_LEFT_OUT = {"callbacks", "metrics", "resources", "tracking", "tune"}
SCORED_SETS = ("data.val.", "data.test.")


class TensorSignature(NamedTuple):
    name: str
    shape: tuple[int, ...]
    """-1 is any size."""
    dtype: str = "float32"


class EvalSet(NamedTuple):
    """A set that saved models are scored on: a section as under `data.val`, or what flags name."""

    name: str = ""
    key: str = ""
    """Where its section was written, such as `data.val.photos` or `--set photos`."""
    section: Mapping[str, Any] | None = None
    flags: Mapping[str, Any] = {}
    """Such as `hr`, `images` and `split`."""

    @property
    def is_own(self) -> bool:
        """Whether it is a set of the first model's run."""
        return self.key.startswith("data.")

    @property
    def is_test(self) -> bool:
        """Whether it is a set of that run's `data.test`."""
        return self.key.startswith("data.test.")


@runtime_checkable
class Upscaling(Protocol):
    """A model whose module maps NCHW images in [0, 1] to such images that are `scale` times as large."""

    @property
    def scale(self) -> int: ...

    @property
    def channels(self) -> int: ...


@runtime_checkable
class Sampling(Protocol):
    """A model that generates images. If it has `class_names`, it is told each image's class."""

    def sample(self, seed: int, positions: range, labels: Tensor | None) -> Tensor:
        """An NCHW image in [0, 1] for each position. The global generators are seeded from the two."""
        ...


@runtime_checkable
class Embedding(Protocol):
    """A model that gives a vector for each image."""

    @property
    def channels(self) -> int: ...

    def embed(self, images: Iterator[np.ndarray]) -> Tensor:
        """A row for each image of a batch. They are HWC arrays of uint8 or uint16, of any sizes."""
        ...


class SavedModel(ABC):
    """A weights file of one style. It is made from the card alone, and `load` adds the module."""

    flags: ClassVar[Mapping[str, str | None]] = {}
    """Each flag of `eval` and `compare` that it takes, with the key that it overrides. None names the set."""
    module: nn.Module
    """In eval mode, on `device`."""
    device: torch.device

    def __init__(self, card: ModelCard, file: StoredPath, style: "type[Style[Any]]") -> None:
        self.card = card
        self.file = file
        self.style = style
        self.trusts: Callable[[str], bool] = lambda reference: False
        """Whether a `module:Name` that the card holds may be imported."""
        self.code = CodeCopy()
        """Its run's own copy of the user's modules, if it was loaded with that."""

    def importing(self) -> AbstractContextManager[None]:
        """The block may import what the user trusts this model with, and no more."""
        return self.code.importing(self.trusts, self.file)

    @classmethod
    def stored_config(cls, config: "StyleConfig") -> dict[str, Any]:
        """The card's `config`. It has no test sets, so that adding one changes no byte of a weights file."""
        values: dict[str, Any] = config.as_stored(exclude=_LEFT_OUT) | {"output": "."}
        if config.test_sets() and not config.overrides_for_tests():
            values["data"]["test"] = {}
        elif config.test_sets():
            del values["data"]["test"]
            if not values["data"]:
                del values["data"]
        return values

    def portable_card(self) -> ModelCard:
        """For a file that is handed on. The config names the run's data, so it stays only if it must."""
        return self.card.changed(config={}, seen_images=None)

    def values_as(self, kind: type[ValuesT]) -> ValuesT:
        """What `Style.saved_model` stored, checked."""
        try:
            return kind.model_validate(self.card.values)
        except ValidationError as error:
            raise self._unbuildable(error) from None

    def _unbuildable(self, error: Exception) -> InputError:
        return InputError(f"{self.file} describes a model that cannot be rebuilt: {error}")

    def refusal(self, action: str) -> InputError:
        return InputError(f"{self.file} is a {self.card.style} model, which does not {action}")

    def signature(self) -> tuple[list[TensorSignature], TensorSignature] | None:
        """The module's arguments in order, and its output. None where they are not known."""
        if not isinstance(self, Upscaling):
            return None
        images = (-1, self.channels, -1, -1)
        return [TensorSignature("lr", images)], TensorSignature("hr", images)

    def known_signature(self) -> tuple[list[TensorSignature], TensorSignature]:
        if not (signature := self.signature()):
            raise self.refusal(
                "say what its inputs are, so no export can be checked. Give it a `Model` with a `signature`."
            )
        return signature

    def require_lr_alone(self) -> None:
        """For an upscaler."""
        if names := ", ".join(each.name for each in self.known_signature()[0][1:]):
            raise InputError(
                f"{self.file} reads {names} beside the LR image, which this command cannot "
                f"give it. Call `raysr.load_model(path)(lq, {names})` from Python."
            )

    def example_inputs(self, count: int) -> list[Tensor]:
        """A batch of the module's arguments on the CPU, drawn from torch's global generator."""
        inputs = []
        for _, shape, kind in self.known_signature()[0]:
            sides = [PROBE_SIDE if side < 0 else side for side in shape[1:]]
            inputs.append(torch.rand(count, *sides).to(getattr(torch, kind)))  # as integers, all 0
        return inputs

    @abstractmethod
    def build(self) -> nn.Module:
        """The module of `Style.saved_model`, ready for its state dict. Reads no other file."""

    def state_in(self, networks: Mapping[str, State]) -> State:
        """The module's state dict, from those of a checkpoint's networks."""
        return with_prefixes({prefix: networks[name] for prefix, name in self.card.holds.items()})

    def load(self, state: State, device: torch.device) -> Self:
        try:
            module = self.build()
        except (ValidationError, KeyError) as error:
            raise self._unbuildable(error) from None
        kind = self.card.section_of("generator").get("type", "")
        load_weights(module, fitted_to(kind, module, state), strict=True, source=str(self.file))
        self.module, self.device = module.eval().requires_grad_(False).to(device), device
        return self

    def state(self) -> State:
        """The module's weights as a file holds them, which is before `eval` has folded any of its layers."""
        folding = folding_parts(self.module)
        with torch.no_grad(), in_mode(folding, training=True):
            return copy.deepcopy(self.module.state_dict()) if folding else self.module.state_dict()

    def as_network(self) -> "SavedModel":
        """The model without what wraps its one network, so that other programs can know it."""
        return self

    @property
    def protocol(self) -> dict[str, Any]:
        """How it was scored in training. Empty for another program's weights."""
        return protocol_in(self.card.facts)

    @cached_property
    def run_values(self) -> dict[str, Any]:
        """Its run's resolved keys: the latest if the file lies in that run's folder, else the card's."""
        trial = TrialFolder.holding(self.file)
        if trial is not None and trial.run.settings.is_file():
            return Settings.read(trial.run.path).values
        return self.card.config

    def scored_with(self) -> dict[str, Any]:
        """By dotted key, the settings that it was scored with, as far as it has recorded them."""
        return {}

    def takes_override(self, key: str) -> bool:
        return key in self.flags.values() or key in self.scored_with() or f"{key}.".startswith(SCORED_SETS)

    def own_sets(self, values: Mapping[str, Any]) -> list[EvalSet]:
        """The validation sets in these keys of its run."""
        sections = values.get("data", {}).get("val") or {}
        return [
            EvalSet(name, f"data.val.{name}", each) for name, each in sections.items() if each is not None
        ]

    def test_sets(self, values: Mapping[str, Any]) -> list[EvalSet]:
        """The test sets in these keys of its run."""
        sections = values.get("data", {}).get("test") or {}
        return [
            EvalSet(name, f"data.test.{name}", each) for name, each in sections.items() if each is not None
        ]

    @classmethod
    def validators(cls, models: Sequence[Any], given: EvalSet, overrides: Overrides) -> list[Validator]:
        """For each model of one table, the validator that its run would score it with on this set."""
        raise models[0].refusal("score itself")

    @classmethod
    def shared_keys(
        cls, models: Sequence["SavedModel"], overrides: Overrides, *, must_agree: Collection[str] = ()
    ) -> dict[str, Any]:
        """The overrides, and what else the models were all scored with. The rest is left to its default."""
        recorded, shared = [model.scored_with() for model in models], dict(overrides)
        flags = {key: f"--{flag}" for flag, key in cls.flags.items()}
        for key in dict.fromkeys(key for each in recorded for key in each if key not in overrides):
            first, *others = (each[key] for each in recorded if key in each)
            problem, way = f"The models were scored with different `{key}`", flags.get(key, f"{key}=VALUE")
            if all(other == first for other in others):
                shared[key] = first
            elif key in must_agree:
                raise InputError(f"{problem}. Choose one with {way}.")
            else:
                log.warning(f"{problem}, so all get the default. {way} sets it.")
        return shared


class FolderUpscaler(SavedModel):
    """A model for which `raysr upscale` makes each picture from a folder of frames."""

    @property
    @abstractmethod
    def scale(self) -> int: ...

    @abstractmethod
    def find_inputs(self, root: Path) -> dict[Path, list[Path]]:
        """Each input folder at or below `root`, with its files."""

    @abstractmethod
    def enlargement(self, folder: Path) -> Enlargement: ...


def keys_under(section: str, keys: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the dotted keys that lie in a section, without its name."""
    return {key.removeprefix(f"{section}."): keys[key] for key in keys if key.startswith(f"{section}.")}
