"""The saved model of a style that describes none itself: it is rebuilt from the experiment's keys."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from raysr.config.composition import flatten, override, split_key, under_any
from raysr.config.fields import sections_in
from raysr.config.reader import Document, value_at
from raysr.config.user_code import references_in
from raysr.config.validation import validate
from raysr.config.variables import unset_variables
from raysr.data.seeding import CPU, seeded
from raysr.errors import InputError
from raysr.metrics.catalog import Metric
from raysr.networks.catalog import NetworkConfig
from raysr.networks.tiling import Network
from raysr.records.card import ModelCard
from raysr.records.folder import TrialFolder
from raysr.records.reports import Scores
from raysr.records.scores import ScoreKey
from raysr.redaction import redact_values
from raysr.storage.paths import StoredPath
from raysr.training.device.world import World
from raysr.training.interface.added_metrics import AddedMetric
from raysr.training.interface.components import Components
from raysr.training.interface.pictures import as_picture
from raysr.training.interface.saved_model import EvalSet, Overrides, SavedModel
from raysr.training.interface.scores import as_scores, scoring
from raysr.training.interface.validator import Validator
from raysr.training.modes import folding_parts, in_mode
from raysr.training.optim.optimizers import OptimizerConfig
from raysr.weights.files import Weights, compare_keys
from raysr.weights.layouts import State, under_prefix
from raysr.weights.reference import card_if_any

if TYPE_CHECKING:
    from raysr.training.interface.style import Style
    from raysr.training.interface.style_config import StyleConfig

log = logging.getLogger(__name__)


class StyleModel(SavedModel):
    """A weights file of a style of your own. Override `build` if `__init__` cannot run without the data."""

    @classmethod
    def stored_config(cls, config: "StyleConfig") -> dict[str, Any]:
        values = super().stored_config(config)
        del values["train"]["weights"]
        changes = [(key, _for_loading(section), "") for key, section in sections_in(config) if key]
        return dict(override(Document(values, {}), [each for each in changes if each[1] is not None]).values)

    def portable_card(self) -> ModelCard:
        return self.card.changed(seen_images=None)

    @property
    def description(self) -> dict[str, Any]:
        """The values of `Style.saved_model`."""
        return self.card.values

    @cached_property
    def config(self) -> Any:
        """The experiment's keys that the model was trained with."""
        return self.style.Config.model_validate(self._known_keys)

    @cached_property
    def _known_keys(self) -> dict[str, Any]:
        values = self.card.config
        known = {field.alias or name for name, field in self.style.Config.model_fields.items()}
        if gone := sorted(values.keys() - known):
            log.warning(f"{self.file} was trained with {', '.join(gone)}, which its style no longer takes")
        return {key: values[key] for key in values if key in known}

    def build(self) -> nn.Module:
        """The module, ready for its weights. By default the style is built again, with None as its data."""
        config = self.config
        try:
            return self._build_style(config, None, CPU).saved_model()[0]
        except Exception as error:
            if unset := next(unset_variables(self.card.config), None):
                raise InputError(f"{self.file} could not be built ({error}). It may need {unset}") from error
            raise InputError(
                f"to load its model, {self.style.__name__} is built with None as its data, and that failed "
                f"({type(error).__name__}: {error}). Give it a `Model` whose `build` makes the module."
            ) from error

    def _build_style(self, config: "StyleConfig", data: Any, device: torch.device) -> "Style[Any]":
        train = config.train.model_copy(update={"compile": False, "precision": "fp32"})
        components = Components(
            train, world=World(device, alone=True), folder=StoredPath("."), steps_per_epoch=1
        )
        with seeded(device, config.seed, "build"):  # for random constants that are in no state dict
            return self.style(config, components, data)

    def takes_override(self, key: str) -> bool:
        return True  # its `Config` refuses the others

    def own_sets(self, values: Mapping[str, Any]) -> list[EvalSet]:
        return [EvalSet(name, f"data.val.{name}", {}) for name in self.config.set_names()]

    def test_sets(self, values: Mapping[str, Any]) -> list[EvalSet]:
        return super().test_sets(values) if self.style.Config.overrides_for_tests() else []

    @classmethod
    def validators(
        cls, models: Sequence["StyleModel"], given: EvalSet, overrides: Overrides
    ) -> list[Validator]:
        """The section of a set holds overrides too."""
        changes = {key: overrides[key] for key in overrides if key != "metrics"} | dict(given.section or {})
        _note_other_data(models, changes)
        styles = [model._restored(changes) for model in models]
        if given.is_test and _values_at(styles[0].config, changes) == _values_at(models[0].config, changes):
            raise InputError("has the values that validation has, so it is the same data. Name other data.")
        return [StyleValidator(*each, given.name, changes) for each in zip(models, styles, strict=True)]

    def _restored(self, changes: Overrides) -> "Style[Any]":
        """The style as it was at this model's step, with these keys changed."""
        unsaved = {
            key: section or value_at(self.run_values, tuple(key.split(".")))
            for key, section in self.card.unsaved.items()
            if key not in changes
        }
        if unknown := [key for key, section in unsaved.items() if section is None]:
            raise InputError(
                f"{self.file} does not say what `{unknown[0]}` was made from. Name its run's folder, or add "
                f"'{unknown[0]}={{type: ..., weights: ...}}' after the model."
            )
        edits = [(key, section, str(self.file)) for key, section in unsaved.items()]
        edits += [(key, value, f"override of {key}") for key, value in changes.items()]
        document = override(Document(self._known_keys, {(): str(self.file)}), edits)
        with self.importing():
            config = validate(self.style.Config, document)
            if not config.set_names():
                raise self.refusal("score itself. Give its style an `evaluate`.")
            style = self._build_with_data(config)
        self._fill(style)
        if not changes and (facts := style.all_facts) != {k: self.card.facts.get(k) for k in facts}:
            log.warning(f"The `facts` of {self.style.__name__} have changed since {self.file} was scored.")
        return style

    def _build_with_data(self, config: "StyleConfig") -> "Style[Any]":
        """`__init__` may take from the training data what `evaluate` uses, such as the classes or a mean."""
        try:
            with seeded(self.device, config.seed, "data"):
                data = self.style.training_data(config)
        except (InputError, OSError) as error:
            problem = f"The training data cannot be opened ({type(error).__name__}: {error})"
        else:
            return self._build_style(config, data, self.device)
        try:
            style = self._build_style(config, None, self.device)
        except Exception as error:
            raise InputError(
                f"{problem}, and {self.style.__name__} cannot be built without it. "
                "Say where it is now with KEY=VALUE after the model."
            ) from error
        log.warning(f"{problem}, so the style gets None in its place.")
        return style

    def _fill(self, style: "Style[Any]") -> None:
        """Gives it the model's weights, and whatever else the trial has kept of the same step."""
        components, state = style.components, self.state()
        others, own_state = self._rest_of_step()
        networks = others | {name: under_prefix(state, prefix) for prefix, name in self.card.holds.items()}
        for name, network in components.networks.items():
            for module in {network, components.scored(name)}:
                if name in networks:
                    _load_unfolded(module, networks[name], self.file)
                elif module.state_dict():
                    # Only calls can be refused, and `evaluate` may read a tensor of it.
                    log.warning(f"{self.file} lacks weights of the network '{name}', which are as at step 0.")
                    self._refuse_calls(name, module, apart_from=style.saved_model()[0])
        _load_unfolded(style.saved_model()[0], state, self.file)
        if own_state is not None:
            style.load_state_dict(own_state)
        elif style.state_dict():
            log.warning(
                f"Only a checkpoint has the style's `state_dict`, and {self.file} has none beside it."
            )

    def _rest_of_step(self) -> tuple[dict[str, State], dict[str, Any] | None]:
        """The trial's networks, and the style's own state if there is a checkpoint."""
        trial, step, file = TrialFolder.holding(self.file), self.card.step, self.file
        if trial is not None and step is not None:
            if trial.checkpoint(step).is_file():
                file = trial.checkpoint(step)
            elif card_if_any(trial.partner(self.file)).step == step:
                file = trial.partner(self.file)
        weights = Weights.read(file)
        return weights.networks(), weights.content["style_state"] if weights.is_checkpoint else None

    def _refuse_calls(self, name: str, module: nn.Module, apart_from: nn.Module) -> None:
        def refuse(*_: object) -> None:
            raise InputError(
                f"{self.style.__name__} scores with its network '{name}', which {self.file} does not hold. "
                "Name the run's folder, or a checkpoint."
            )

        for part in set(module.modules()) - set(apart_from.modules()):
            part.register_forward_pre_hook(refuse)


class StyleValidator(Validator):
    """Scores by the style's own `evaluate`. The style holds the weights, so the network is not looked at."""

    memory_advice = "Score a smaller set, or free some memory."

    def __init__(self, model: StyleModel, style: "Style[Any]", name: str, changes: Overrides) -> None:
        super().__init__("", style.components)
        self._style, self._step, config = style, model.card.step or 0, style.config
        self._set = name if name in config.set_names() else config.set_names()[0]
        self.own_metrics: Sequence[Metric] = config.scored_metrics()
        self.protocol = {**style.all_facts, **redact_values(dict(changes))}
        self.fingerprint = style.all_facts.get("validation_sets", {}).get(self._set, "")

    def add(self, metrics: Iterable[AddedMetric]) -> None:
        super().add(metrics)
        style, sections = self._style, {each.name: each.section for each in self.added}
        style.config, style.added = style.config.model_copy(update={"metrics": sections}), self.added

    def evaluate(self, network: Network, step: int | None = None, *, brief: bool = False) -> Scores:
        needed = [key for key in self._style.config.directions() if ScoreKey.parse(key).set == self._set]
        with scoring(self._style):
            given = self._style.evaluate(self._step, brief=brief)
        return self._of_set(as_scores(self._style, "evaluate", given, needed))

    def baseline(self) -> Scores:
        with scoring(self._style):
            return self._of_set(as_scores(self._style, "baseline", self._style.baseline()))

    def pictures(self, network: Network, step: int) -> dict[str, Tensor]:
        with scoring(self._style):
            return {key: as_picture(key, each) for key, each in self._style.pictures(self._step).items()}

    def _of_set(self, scores: Scores) -> Scores:
        keys = (ScoreKey.parse(key) for key in scores)
        return {key.metric: scores[str(key)] for key in keys if key.set == self._set}


def _values_at(config: "StyleConfig", keys: Iterable[str]) -> list[Any]:
    values = config.as_stored()
    return [value_at(values, split_key(values, key)) for key in keys]


def _note_other_data(models: Sequence[StyleModel], changes: Overrides) -> None:
    """Each model is scored with its own keys. Which of them name data is guessed from their values."""
    keys = [flatten(model.card.config) for model in models]
    for key in keys[0]:
        values = [each.get(key) for each in keys]
        if under_any(key, ["name", "train", *changes]) or all(each == values[0] for each in values):
            continue
        if any(map(_is_location, values)):
            log.warning(
                f"The models have different `{key}`, and each is scored with its own. If `evaluate` reads "
                f"it, add {key}=VALUE after a model, so that the scores can be compared."
            )


def _is_location(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_is_location, value))
    if not isinstance(value, str):
        return False
    return (
        "/" in value or value.startswith("builtin:") or any(each.name == value for each in Path().iterdir())
    )


def _load_unfolded(module: nn.Module, state: State, file: StoredPath) -> None:
    if state:
        with torch.no_grad(), in_mode(folding_parts(module), training=True):
            if not (keys := compare_keys(module, state)).exact:
                raise InputError(
                    f"the weights in {file} do not fit the style's network:\n{keys}\n"
                    "An override or other training data must not change the network's shape."
                )
            module.load_state_dict(state, strict=False)


def _for_loading(section: object) -> dict[str, Any] | None:
    """What replaces a section whose files or code loading must do without. None keeps it."""
    if isinstance(section, NetworkConfig):
        return {"type": section.type, **section.arguments}
    return {} if isinstance(section, OptimizerConfig) and references_in(section.model_dump()) else None
