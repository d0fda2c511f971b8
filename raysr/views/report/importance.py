"""How much each swept key matters to the score."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from raysr.config.composition import flatten
from raysr.config.domains import signature
from raysr.views.report.study import Study
from raysr.views.wording import format_value

FEWEST_TRIALS = 5


def is_numeric(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) and math.isfinite(value) for value in values)


def label(value: Any) -> str:
    return value if isinstance(value, str) else format_value(value)


def varied(study: Study) -> dict[str, dict[str, Any]]:
    """Each key whose value differs among the scored trials, with its value in each of them, by their id."""
    settings = {trial.id: study.record.shipped_params(trial) for trial in study.scored}
    columns: dict[str, dict[str, Any]] = {}
    for key in next(iter(settings.values()), ()):
        columns |= _columns(key, {trial: setting.get(key) for trial, setting in settings.items()})
    return {key: values for key, values in columns.items() if _differ(values.values())}


def _columns(key: str, values: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Mappings are told apart by their type, and each type's arguments get columns for its trials alone."""
    kinds = {trial: _kind(value) for trial, value in values.items()}
    columns, several = {key: kinds}, _differ(kinds.values())
    for trial, value in values.items():
        if not isinstance(value, dict) or not value:
            continue
        for name, each in flatten(value, key).items():
            columns.setdefault(f"{name} ({kinds[trial]})" if several else name, {})[trial] = each
    return columns


def _kind(value: Any) -> Any:
    return value.get("type") or f"with {', '.join(value)}" if isinstance(value, dict) and value else value


def _differ(values: Iterable[Any]) -> bool:
    return len(set(map(signature, values))) > 1


def importances(study: Study) -> dict[str, float]:
    """Shares that sum to 1, largest first: how much a random forest's fit suffers when a key is shuffled.

    Scores and numbers enter as ranks, so that neither a diverged trial nor a logarithmic range distorts it.
    """
    columns, merits = varied(study), [study.record.merit(trial) for trial in study.scored]
    places = {merit: place for place, merit in enumerate(sorted(set(merits)))}
    scores = [places[merit] for merit in merits]
    if len(scores) < FEWEST_TRIALS or not columns or len(set(scores)) < 2:
        return {}
    # These take over a second to import.
    from scipy.stats import rankdata
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.inspection import permutation_importance

    inputs = np.stack([_ranks(values, study) for values in columns.values()], axis=1)
    forest = RandomForestRegressor(48, random_state=0).fit(inputs, rankdata(scores))
    losses = permutation_importance(forest, inputs, rankdata(scores), random_state=0).importances_mean.clip(0)
    if not losses.sum():
        return {}
    return dict(
        sorted(zip(columns, (losses / losses.sum()).tolist(), strict=True), key=lambda each: -each[1])
    )


def _ranks(column: dict[str, Any], study: Study) -> list[float]:
    """A trial that has no such argument takes the middle rank."""
    values = list(column.values())
    ranks = np.unique(values if is_numeric(values) else list(map(label, values)), return_inverse=True)[1]
    known, middle = dict(zip(column, ranks, strict=True)), float(np.median(ranks))
    return [known.get(trial.id, middle) for trial in study.scored]
