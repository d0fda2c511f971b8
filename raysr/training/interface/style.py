"""What a trainer style provides to the loop."""

import re
import statistics
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from raysr.data.images.sheets import contact_sheet
from raysr.errors import InputError, under_key
from raysr.records.exposure import SeenImages
from raysr.records.reports import Role, Scores
from raysr.records.scores import ScoreKey
from raysr.redaction import redact_values
from raysr.training.interface.added_metrics import AddedMetric
from raysr.training.interface.components import Components
from raysr.training.interface.pictures import is_image
from raysr.training.interface.saved_model import SavedModel
from raysr.training.interface.style_config import StyleConfig
from raysr.training.interface.style_model import StyleModel

_ADVERSARY = re.compile(r"discriminator|critic", re.I)

ConfigT = TypeVar("ConfigT", bound=StyleConfig)

HOOKS = (
    "__init__",
    "training_data",
    "validation_data",
    "batches_per_step",
    "preview",
    "step",
    "evaluate",
    "baseline",
    "starting_scores",
    "pictures",
    "describe",
    "facts",
    "saved_model",
)
"""What a style may override, beside `state_dict` and `load_state_dict`."""


class Style(ABC, Generic[ConfigT]):
    """One way of training. It builds its networks, takes a step and scores; the loop does everything else.

    A style is built twice for a trial, first for a rehearsal, under the same seed on every rank. Before
    each step the global generators are seeded from (seed, step, rank). `evaluate`, `baseline` and
    `pictures` run in eval mode without gradients, with the generators seeded alike at every call.
    """

    Config: ClassVar[type[StyleConfig]] = StyleConfig
    Model: ClassVar[type[SavedModel]] = StyleModel

    def __init__(self, config: ConfigT, components: Components, data: Any) -> None:
        """`data` is what `training_data` gave."""
        self.config = config
        self.components = components
        self.added: list[AddedMetric] = []

    def add_metrics(self, **protocol: Any) -> None:
        """Build the file's added metrics. It is called after `__init__`."""
        for name, section in self.config.metrics.items():
            with under_key(f"metrics.{name}"):
                self.added.append(AddedMetric(name, section, self.components.device, **protocol))

    @classmethod
    @abstractmethod
    def training_data(cls, config: ConfigT) -> Any:
        """A map-style dataset, or a batch source.

        It is called first, since its length turns epochs into steps: durations in `config` are not final.
        """

    @classmethod
    def validation_data(cls, config: ConfigT, name: str) -> object:
        """Open one validation set. It is called after another set's problem, to report all at once."""
        return None

    @classmethod
    def preview(cls, config: ConfigT, data: Any, batch: Any) -> Tensor:
        """A CHW picture of a training batch, for `raysr preview`. By default, of the images in it."""
        images = [
            each for each in tree_leaves(batch) if each is not None and each.dim() == 4 and is_image(each)
        ]
        if not images:
            raise InputError(f"the style {config.style} has no preview")
        return contact_sheet(list(zip(*images, strict=True)), [[]] * len(images[0]))

    @classmethod
    def batches_per_step(cls, config: ConfigT) -> int:
        """How many batches `step` draws, so that epochs are counted rightly."""
        return 1

    @abstractmethod
    def step(self, step: int, batches: Iterator[list[Any]]) -> None:
        """Train one step. Each item of `batches` is this rank's share of a batch, as micro-batches."""

    def evaluate(self, step: int, *, brief: bool) -> Mapping[str, Any]:
        """The scores that the config declares, as numbers that are equal on every rank.

        `brief` is the rehearsal: go through the same code on as little data as will do, and write nothing.
        """
        return {}

    def score_metrics(self, output: Tensor, target: Tensor | None = None) -> Scores:
        """The scores of the file's `metrics`. NCHW images are scored one by one; anything else as a whole."""
        scores = {}
        for each in self.added:
            name = each.name
            if target is None and each.needs_reference:
                raise InputError("compares with a target, and this style gives none", key=f"metrics.{name}")
            first, second = (
                one.to(self.components.device) for one in (output, output if target is None else target)
            )
            if output.dim() == 4:
                scores[name] = statistics.fmean(map(each.of_image, first, second))
            else:
                scores[name] = each.of_set(first, second)
        return scores

    def baseline(self) -> Mapping[str, Any]:
        """The scores of a method that needs no training, such as bicubic. Called on every rank."""
        return {}

    def starting_scores(self, baseline: Scores) -> Mapping[str, Any]:
        """The scores before step 1, where a network starts from `weights`. Called on every rank."""
        return self.evaluate(0, brief=False)

    def pictures(self, step: int) -> dict[str, Tensor]:
        """CHW or NCHW images in [0, 1], by name. Called on the chief alone."""
        return {}

    def describe(self) -> list[str]:
        """Lines for `raysr check` to print."""
        return []

    def facts(self) -> dict[str, Any]:
        """What the scores depend on, as JSON values. Scores under other facts are not compared."""
        return {}

    @cached_property
    def all_facts(self) -> dict[str, Any]:
        """With those of `metrics`. A run and its weights record these."""
        added = {each.name: each.facts() for each in self.added}
        return dict(redact_values(self.facts() | ({"metrics": added} if added else {})))

    def open_test_set(self, name: str) -> object:
        """One set of `data.test`, checked against the other sets. None where only `evaluate` can open it."""
        return None

    @cached_property
    def seen_images(self) -> SeenImages:
        """What its weights record of the data that they have met."""
        deciding = (ScoreKey.parse(score).set for score in self.config.objectives())
        return SeenImages(chosen_sets=list(dict.fromkeys(deciding)))

    def auto_ship(self) -> Role:
        """The weights that a trial gives under `train.ship: auto`."""
        is_gan = self.components.discriminators or any(map(_ADVERSARY.search, self.components.networks))
        return "last" if is_gan and self.config.fidelity_decides() else "best"

    def saved_model(self) -> tuple[nn.Module, dict[str, Any]]:
        """The module that is scored and saved, and the JSON values that `Model` rebuilds it from.

        By default it is the first network that was registered, or its moving average.
        """
        return self.components.scored(next(iter(self.components.networks))), {}

    def state_dict(self) -> dict[str, Any]:
        """State that is in no registered network: tensors and plain values, the chief's."""
        return {}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        return None
