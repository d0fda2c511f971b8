"""Scoring one saved model on one set of `data.test`, by the validators of `raysr eval`."""

from collections.abc import Mapping
from typing import Any

import torch

from raysr.config.user_code import importing_only
from raysr.errors import InputError, under_key
from raysr.metrics.config import ScoreConfig
from raysr.models.opening import scoring_kind
from raysr.training.device.precision import strict_fp32
from raysr.training.interface.added_metrics import AddedMetric
from raysr.training.interface.saved_model import EvalSet, SavedModel
from raysr.training.interface.validator import Validator


@torch.no_grad()
@strict_fp32()
def open_test_set(
    model: SavedModel, name: str, section: Mapping[str, Any], metrics: Mapping[str, ScoreConfig]
) -> Validator:
    """The validator that scores as the model's run did, and by the file's `metrics` as they now are."""
    given = EvalSet(name, f"data.test.{name}", section)
    kind = scoring_kind([model], [given])
    overrides: dict[str, Any] = {"metrics": ()}
    if "scale" in kind.flags:
        overrides["scale"] = getattr(model, "scale")  # noqa: B009 (each kind with that flag has one)
    with importing_only(model.trusts, model.file), under_key(given.key):
        validator = kind.validators([model], given, overrides)[0]
    validator.key, validator.place = given.key, f" in the test set '{name}'"
    protocol = validator.metric_protocol
    validator.add([AddedMetric(key, each, model.device, **protocol) for key, each in metrics.items()])
    if not validator.directions:
        raise InputError(
            "has no ground truth, so it would get no score. Give it `hr`, or add `metrics.niqe=niqe`.",
            key=given.key,
        )
    return validator
