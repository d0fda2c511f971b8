"""The keys that every experiment file has, and what follows from them."""

import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Self, get_args

from pydantic import Field, ModelWrapValidatorHandler, PrivateAttr, model_validator

from raysr.config.fields import Destination, Name, Natural, RunName, Section, in_epochs, sections_in
from raysr.config.gates import gates_in
from raysr.config.marks import Mark, marked
from raysr.config.parts import Part
from raysr.config.search import RUNG_SHARES, TuneConfig
from raysr.config.sections import ResourcesConfig, TrackingConfig, TrainConfig
from raysr.errors import InputError, suggest, under_key
from raysr.metrics.catalog import DISTRIBUTION_METRICS, Direction, Metric
from raysr.metrics.config import METRICS, ScoreConfig, check_score_name
from raysr.networks.catalog import NetworkConfig
from raysr.records.scores import ScoreKey
from raysr.redaction import redact_values
from raysr.training.interface.callbacks import CallbackConfig
from raysr.training.optim.optimizers import OptimizerConfig

# A metric gets contiguous copies in fp32.
_SEE_NO_ACTIVATIONS = ("dataset", "degradation step", "schedule", "callback", "metric")
_PERCEPTUAL = re.compile(r"lpips|dists|percept|feature_distance|niqe|frechet|(?<![a-z])[fk]id(?![a-z])", re.I)
_FIDELITY_IN_PYIQA = re.compile(r"psnr|ssim")

_RUNG_GROWTH = 1.5
_FEWEST_STEPS_TO_A_RUNG = 20  # before that, a score says little more than how high the rate is

TEST_KEY = "data.test"


class StyleConfig(Section):
    """The keys of every experiment file. Each style adds its own."""

    accumulation_is_neutral: ClassVar[bool] = True
    """False if `train.accumulate` changes what a loss compares. A resize then leaves it as it is."""
    builds_networks: ClassVar[bool] = True
    """Whether it can build a network without a section, which `train.weights` then starts."""
    takes_any_format: ClassVar[bool] = False
    """Whether its step is known to work in `channels_last` and in bf16, so that `auto` may choose them."""
    scores: ClassVar[Mapping[str, str]] = {}
    """Short for `metric_catalog`: each score's name, and whether `higher` or `lower` is better."""
    metric_catalog: ClassVar[Sequence[Metric]] = ()
    """The metrics that the style can report. The first is the default objective."""
    metric_types: ClassVar[Sequence[str]] = tuple(METRICS.entries)
    """The built-in types that `raysr list` offers for `metrics`."""

    name: Annotated[RunName, Mark.FREE, Mark.WHOLE_RUN]
    """The run's name, and its folder in `output`. Default: the file's name."""
    style: Annotated[str, Mark.WHOLE_RUN]
    """The trainer style: a built-in name, or `module:Class`. Default: `sr`."""
    seed: Natural = 0
    """Decides the starting weights, the order and augmentation of samples, and a sweep's draws."""
    output: Annotated[Destination, Mark.FREE, Mark.WHOLE_RUN]
    """The folder that holds runs. Default: `runs`."""
    train: TrainConfig
    metrics: Annotated[dict[Name, ScoreConfig], Mark.SCORING] = Field(default_factory=dict)
    """Scores beside the style's own, under names of your choice."""
    callbacks: Annotated[dict[Name, CallbackConfig], Mark.FREE] = Field(default_factory=dict)
    """Your own code that watches each trial, under names of your choice."""
    resources: Annotated[ResourcesConfig, Mark.FREE] = ResourcesConfig()
    tracking: Annotated[TrackingConfig, Mark.FREE, Mark.WHOLE_RUN] = TrackingConfig()
    tune: Annotated[TuneConfig | None, Mark.WHOLE_RUN] = None

    _test_sets: dict[str, dict[str, Any]] = PrivateAttr(default_factory=dict)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        if "scores" in vars(cls):
            cls.metric_catalog = _declared_metrics(cls.scores)

    def marked(self, *marks: Mark) -> tuple[str, ...]:
        """The dotted keys that have one of these marks."""
        of_test_sets = {Mark.FREE, Mark.WHOLE_RUN} & {*marks} and self.overrides_for_tests()
        return marked(type(self), *marks) + ((TEST_KEY,) if of_test_sets else ())

    @classmethod
    def overrides_for_tests(cls) -> bool:
        """Whether a set of `data.test` is overrides of its keys: it has no field that would take that key."""
        if (data := cls.model_fields.get("data")) is None:
            return True
        kinds = [each for each in get_args(data.annotation) or [data.annotation] if each is not type(None)]
        return all(
            isinstance(each, type)
            and issubclass(each, Section)
            and each.model_config["extra"] == "forbid"
            and "test" not in each.model_fields
            for each in kinds
        )

    @model_validator(mode="wrap")
    @classmethod
    def _take_test_sets(cls, values: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        data = values.get("data") if isinstance(values, dict) else None
        if not (isinstance(data, dict) and "test" in data and cls.overrides_for_tests()):
            return validate(values)
        others = {key: each for key, each in values.items() if key != "data"}
        if rest := {key: each for key, each in data.items() if key != "test"}:
            others["data"] = rest
        config = validate(others)
        config._test_sets = _read_test_sets(data["test"])
        if config._test_sets and not config.set_names():
            raise InputError("needs a style with `scores` and an `evaluate`", key=TEST_KEY)
        return config

    def test_sets(self) -> dict[str, dict[str, Any]]:
        """The sections of `data.test` by name, as `raysr eval` takes a set."""
        return self._test_sets

    def as_stored(self, **options: Any) -> dict[str, Any]:
        values = super().as_stored(**options)
        if self._test_sets:
            values["data"] = (values.get("data") or {}) | {"test": redact_values(self._test_sets)}
        return values

    def set_names(self) -> list[str]:
        """The names of the validation sets."""
        return ["val"] if self.metric_catalog or self.metrics else []

    def scored_metrics(self) -> Sequence[Metric]:
        """Those of the style's own metrics that this file asks for."""
        return self.metric_catalog

    def has_reference(self, set_name: str) -> bool:
        """Whether this validation set has a ground truth."""
        return True

    def check_metric(self, section: ScoreConfig) -> None:
        """Refuses a section of `metrics` that this style has nothing to call with."""

    @property
    def starts_from_weights(self) -> bool:
        networks = (section for _, section in sections_in(self) if isinstance(section, NetworkConfig))
        in_sections = any(each.weights and each.catalog.kind != "discriminator" for each in networks)
        return in_sections or self.train.weights is not None

    def directions(self) -> dict[str, Direction]:
        """Every `<set>/<metric>` that evaluation gives, and which way is better. The default comes first."""
        metrics: dict[str, Metric | ScoreConfig] = {each.name: each for each in self.scored_metrics()}
        metrics |= self.metrics
        return {
            str(ScoreKey(set_name, name)): metric.direction
            for set_name in self.set_names()
            for name, metric in metrics.items()
            if self.has_reference(set_name) or not metric.needs_reference
        }

    @model_validator(mode="after")
    def _check_metrics(self) -> Self:
        taken = [metric.name for metric in self.scored_metrics()]
        for name, section in self.metrics.items():
            with under_key(f"metrics.{name}"):
                check_score_name(name, taken)
                taken.append(name)
                self.check_metric(section)
                if not self.set_names():
                    raise InputError("needs a validation set under `data.val`")
                if section.needs_reference and not any(map(self.has_reference, self.set_names())):
                    raise InputError("compares with a ground truth, but no validation set has `hr`")
        return self

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if self.train.weights and not self.builds_networks:
            message = "is for a style of your own. Put `weights` in the section of each network."
            raise InputError(message, key="train.weights")
        return self

    @model_validator(mode="after")
    def _check_batch(self) -> Self:
        workers, accumulate = self.resources.workers, self.train.accumulate
        shares = workers * accumulate
        if self.train.batch_size % shares:
            raise InputError(
                f"a batch of {self.train.batch_size} cannot be split evenly among {workers} worker(s) x "
                f"{accumulate} micro-batch(es). The batch is global: use a multiple of {shares}.",
                key="train.batch_size",
            )
        swept = [key for key in self.tune.space if key.startswith("resources")] if self.tune else []
        if swept and self.resources.is_range:
            raise InputError(
                "cannot be swept while `resources.workers` is a range. Make that a number.",
                key=f"tune.space.{swept[0]}",
            )
        return self

    @model_validator(mode="after")
    def _check_judged(self) -> Self:
        first, steps = self.train.judge_from, self.train.steps
        if first and steps and not in_epochs(first, steps) and first > steps:
            raise InputError(
                f"lies after the last step, {steps}, so no validation would count. Lower it.",
                key="train.judge_from",
            )
        return self

    @property
    def asked_metrics(self) -> list[str]:
        swept = self.tune.metrics if self.tune else []
        if swept and self.train.metric:
            raise InputError(
                "`tune.metric` names the score too. Set one of them to null.", key="train.metric"
            )
        return [self.train.metric] if self.train.metric else swept

    def objectives(self) -> dict[str, Direction]:
        """The one or two `<set>/<metric>` that trials are compared by; none without validation."""
        directions = self.directions()
        advice = (
            "Add a set with `hr`, or `metrics.niqe=niqe`." if self.set_names() else "Add a validation set."
        )
        if not directions and self.tune:
            raise InputError(f"a sweep needs a score to compare. {advice}", key="tune")
        if not directions and self.train.patience:
            raise InputError(f"there is no score to watch. {advice}", key="train.patience")
        key = "train.metric" if self.train.metric else "tune.metric"
        scores = [_find_score(name, list(directions), key) for name in self.asked_metrics] or list(
            directions
        )[:1]
        if len(set(scores)) < len(scores):
            raise InputError(f"both objectives are {scores[0]}", key="tune.metric")
        return {score: directions[score] for score in scores}

    def deciding_score(self) -> str | None:
        """The objective that picks the best checkpoint and trial."""
        return next(iter(self.objectives()), None)

    def fidelity_decides(self) -> bool:
        """Whether the deciding score measures closeness to a ground truth, which a GAN gives up for detail.

        A user's own score with a ground truth is taken for one, unless it has a perceptual score's name.
        """
        deciding = self.deciding_score()
        if deciding is None or self.metric_catalog == DISTRIBUTION_METRICS:
            return False
        name = ScoreKey.parse(deciding).metric
        section = self.metrics.get(name)
        if section is None:
            return not _PERCEPTUAL.search(name)
        if section.type == "pyiqa":
            return bool(_FIDELITY_IN_PYIQA.search(section.arguments["name"]))
        kind = f"{name} {section.type.rpartition(':')[2]}" if section.is_user_code else section.type
        return section.needs_reference and not _PERCEPTUAL.search(kind)

    def judged_from(self) -> int:
        """The first step whose validation counts for the best weights, the ranking and patience."""
        if self.train.judge_from is not None:
            return self.train.judge_from
        starts = (gate.first_step for _, gate in gates_in(self))
        return max((step for step in starts if step <= self.train.total_steps), default=0)

    def first_judged_step(self) -> int:
        """The first validation at which a scheduler compares trials."""
        asked = self.tune.scheduler.grace if self.tune else None
        grace = asked or max(self.train.total_steps // 4, self.warmed_up_step() + 1)
        return self._next_validation(max(grace, self.judged_from()))

    def round_ends(self, forked_at: int = 0) -> Iterator[int]:
        """The validations at which the scheduler compares trials."""
        assert self.tune is not None
        if self.tune.scheduler.type == "promotion":
            yield from self._rungs(self.tune.scheduler.grace, forked_at)
            return
        scheduler, total, step = self.tune.scheduler, self.train.total_steps, self.first_judged_step()
        while step < total:
            yield step
            if scheduler.type != "pbt":
                step = self._next_validation(math.ceil(step * scheduler.reduction))
            else:
                step += self._next_validation(scheduler.interval or max(1, total // 4))

    def pause_after(self, step: int | None, forked_at: int) -> int | None:
        """The first comparison after this step, if there is one."""
        if step is None:
            return None
        return next((end for end in self.round_ends(forked_at) if end > step), None)

    def _rungs(self, grace: int | None, forked_at: int) -> list[int]:
        """Before the first validation a rung gets one of its own. A later one moves to a validation."""
        total, interval = self.train.total_steps, self.train.validation_interval
        unjudged, rungs = max(self.judged_from() - 1, forked_at), []
        first_validation = self._next_validation(forked_at + 1)
        fewest = forked_at + min(_FEWEST_STEPS_TO_A_RUNG, (total - forked_at) // 4)
        earliest = grace or max(fewest, self.warmed_up_step())
        for share in (0, *RUNG_SHARES[1:]) if grace else RUNG_SHARES:
            wanted = unjudged + round(share * (total - unjudged))
            if wanted > first_validation:
                wanted = round(wanted / interval) * interval
            step = max(wanted, earliest, unjudged + 1)
            rungs.append(step if step < first_validation else self._next_validation(step))
            earliest = unjudged + math.ceil(_RUNG_GROWTH * (rungs[-1] - unjudged))
        return [rung for rung in rungs if rung < total]

    def validation_counts(self, step: int, pause_at: int | None) -> bool:
        """For the best weights and patience. One that is made only for a rung changes neither."""
        for_a_rung = step == pause_at and step % self.train.validation_interval != 0
        return step >= self.judged_from() and not for_a_rung

    def _next_validation(self, step: int) -> int:
        return step + -step % self.train.validation_interval

    def warmed_up_step(self) -> int:
        """The step by which every warm-up has ended and everything with an `after` has begun."""
        gates = [gate for _, gate in gates_in(self)]
        warmups = [gate.schedule.warmup for gate in gates if isinstance(gate, OptimizerConfig)]
        steps = (*warmups, *(gate.first_step for gate in gates))
        return max((step for step in steps if step <= self.train.total_steps), default=0)


def computes_with_own_code(config: StyleConfig) -> bool:
    """Whether code of the user's own meets the tensors of a step, which may not suit its layout or type."""
    parts = (part for _, part in sections_in(config) if isinstance(part, Part) and part.is_user_code)
    return not config.takes_any_format or any(part.catalog.kind not in _SEE_NO_ACTIVATIONS for part in parts)


def _read_test_sets(written: Any) -> dict[str, dict[str, Any]]:
    example = "as in `test: {held_out: {folder: digits/test}}`, where `folder` is a key that `evaluate` reads"
    if not isinstance(written, dict | None):
        raise InputError(f"expected each set under its name, {example}", key=TEST_KEY)
    sets = {str(name): keys for name, keys in (written or {}).items() if keys is not None}
    for name, keys in sets.items():
        if not (re.fullmatch(r"\w[\w\-.]*", name) and isinstance(keys, dict) and keys):
            message = f"expected a name, and the keys that differ for that set, {example}"
            raise InputError(message, key=f"{TEST_KEY}.{name}")
    return sets


def _declared_metrics(scores: object) -> list[Metric]:
    if not isinstance(scores, Mapping) or not all(way in ("higher", "lower") for way in scores.values()):
        raise InputError(f"`scores` must say what is better, as {{'error': 'lower'}} does, not {scores!r}")
    metrics: list[Metric] = []
    for name, way in scores.items():
        if not re.fullmatch(r"\w[\w\-.]*", name):
            raise InputError(f"'{name}' cannot name a score. Use letters, digits, '_' and '-'.")
        check_score_name(name, [metric.name for metric in metrics])
        metrics.append(Metric(name, "max" if way == "higher" else "min", f"{way.capitalize()} is better."))
    return metrics


def _find_score(asked: str, scores: list[str], key: str) -> str:
    asked = unicodedata.normalize("NFC", asked)  # as the names of sets are
    for score in scores:
        if asked.lower() in (score.lower(), ScoreKey.parse(score).metric.lower()):
            return score
    valid = [*dict.fromkeys(ScoreKey.parse(score).metric for score in scores), *scores]
    raise InputError(f"no score is called '{asked}'. {suggest(asked, valid)}", key=key)
