"""The metrics that `raysr eval` adds: those that its models were validated with, and those of `--metric`."""

import logging
import re
from collections.abc import Sequence
from typing import Any

from raysr.config.fields import Name, Section
from raysr.config.reader import Document, read_yaml
from raysr.config.user_code import check_trusted
from raysr.config.validation import validate
from raysr.errors import InputError, under_key
from raysr.metrics.config import ScoreConfig, check_score_name
from raysr.records.scores import Fingerprint, metric_fingerprints
from raysr.training.interface.added_metrics import AddedMetric
from raysr.training.interface.saved_model import SavedModel
from raysr.training.interface.validator import Validator

log = logging.getLogger(__name__)

_ALWAYS = ("psnr", "ssim")


class _Specs(Section):
    metrics: dict[Name, ScoreConfig]


def chosen_metrics(
    models: Sequence[SavedModel], specs: Sequence[Any], validator: Validator
) -> list[AddedMetric]:
    """A metric that was asked for must work. One that a model only recorded is left out with a note."""
    recorded = _recorded(models)
    asked = parse_specs(specs)
    added = []
    for name, sources in recorded.items():
        model, fingerprint = sources[0]
        agreed = all(other == fingerprint for _, other in sources)
        if name in asked and not (asked[name] == name and agreed):
            continue
        try:
            if not agreed:
                raise InputError("the models were validated with different settings of it.")
            if metric := _rebuild(name, model, validator):
                added.append(metric)
                asked.pop(name, None)
        except InputError as error:
            if name in asked:
                raise InputError(f"--metric {name}, as {model.file} records it: {error}") from None
            log.warning(f"The score '{name}' is left out, unless --metric gives it anew: {error}")
    for name, spec in asked.items():
        if spec is not None and not (spec == name and name in validator.directions):
            added.append(_build(name, spec, validator, [each.name for each in added]))
    return added


def _recorded(models: Sequence[SavedModel]) -> dict[str, list[tuple[SavedModel, Fingerprint]]]:
    """For each added metric's name, every model that has it."""
    found: dict[str, list[tuple[SavedModel, Fingerprint]]] = {}
    for model in models:
        for name, fingerprint in metric_fingerprints(model.card.facts).items():
            found.setdefault(name, []).append((model, fingerprint))
    return found


def _rebuild(name: str, model: SavedModel, validator: Validator) -> AddedMetric | None:
    """None if it needs a ground truth, and there is none."""
    settings = model.card.facts["metrics"][name]["settings"]
    with model.importing():
        if settings.get("type") == "pyiqa" and settings.keys() - {"type", "name", "better"}:
            check_trusted("pyiqa:create_metric")  # its options can name any file for it to unpickle
        section = validate(ScoreConfig, Document(settings, {}))
        if section.needs_reference and not validator.has_reference:
            return None
        metric = AddedMetric(name, section, validator.components.device, **validator.metric_protocol)
    metric.advice = f" To leave this score out, add --metric '{name}: null'"
    now = metric_fingerprints({"metrics": {name: metric.facts()}})
    if section.checks_weights and now[name] != metric_fingerprints(model.card.facts)[name]:
        raise InputError(f"its weights have changed since {model.file} was scored.")
    return metric


def _build(name: str, spec: Any, validator: Validator, taken: list[str]) -> AddedMetric:
    needs_hr = InputError(
        f"{name} compares with a ground truth. Add --hr, or use another metric, such as niqe."
    )
    if name in _ALWAYS and spec == name and not validator.has_reference:
        raise needs_hr
    document = Document({"metrics": {name: spec}}, {(): "--metric"})
    section = validate(_Specs, document).metrics[name]
    if section.needs_reference and not validator.has_reference:
        raise needs_hr
    with under_key(f"--metric {name}"):
        validator.check_metric(section)
        check_score_name(name, [*_ALWAYS, *validator.directions, *taken])
        return AddedMetric(name, section, validator.components.device, **validator.metric_protocol)


def parse_specs(specs: Sequence[Any]) -> dict[str, Any]:
    """Each score's name and its section. A SPEC is a type, a section, or names with their sections."""
    asked: dict[str, Any] = {}
    for spec in specs:
        values = read_yaml(spec, f"--metric {spec}", numbered=False).values if isinstance(spec, str) else spec
        if isinstance(values, str) or (isinstance(values, dict) and "type" in values):
            name = _default_name(values)
            values = {name: name if str(values).lower() == name else values}
        if not isinstance(values, dict) or not values:
            raise InputError(
                f"--metric takes a type or a mapping, as in '{{type: lpips, net: vgg}}', not {spec!r}"
            )
        for name, section in values.items():
            if asked.setdefault(name, section) != section:
                raise InputError(
                    f"two metrics would be called '{name}'. Name one: --metric '{name}_2: {{type: ...}}'"
                )
    return asked


def _default_name(section: Any) -> str:
    name = str(section if isinstance(section, str) else section["type"])
    if name.lower() == "pyiqa" and isinstance(section, dict):
        name = str(section.get("name", name))
    return re.sub(r"\W+", "_", name.rpartition(":")[2].lower().replace("+", "_plus")).strip("_")
