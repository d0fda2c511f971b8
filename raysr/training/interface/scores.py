"""What a style's `evaluate` and `baseline` may give, as the scores that a trial records."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from raysr.errors import InputError, suggest
from raysr.records.reports import Scores

if TYPE_CHECKING:
    from raysr.training.interface.style import Style


def as_scores(style: "Style[Any]", method: str, given: object, needed: Collection[str] = ()) -> Scores:
    """Numbers keyed `<set>/<metric>`. With one validation set, its name can be left out."""
    config, origin = style.config, f"{type(style).__name__}.{method}"
    declared, sets = config.directions(), config.set_names()
    if not isinstance(given, Mapping):
        raise InputError(f"{origin} must return a dict of scores, not a {type(given).__name__}.", "style")
    scores = {}
    for name, value in given.items():
        key = f"{sets[0]}/{name}" if len(sets) == 1 and "/" not in str(name) else name
        if key not in declared:
            near = suggest(name, declared if len(sets) > 1 else (each.partition("/")[2] for each in declared))
            raise InputError(
                f"{origin} gave '{name}', which is not among its config's `scores`. {near}", "style"
            )
        try:
            scores[key] = float(value)
        except (TypeError, ValueError, RuntimeError):
            what = f"of shape {list(value.shape)}" if hasattr(value, "shape") else f"a {type(value).__name__}"
            raise InputError(
                f"{origin} must give one number as '{name}', but it is {what}.", "style"
            ) from None
    for key in (key for key in needed if key not in scores):
        name = key.partition("/")[2]
        advice = (
            "The file's `metrics` asks for it: add `self.score_metrics(output, target)` to the scores."
            if name in config.metrics
            else "Return it, or take it out of the config's `scores`."
        )
        raise InputError(f"{origin} gave no '{key if len(sets) > 1 else name}'. {advice}", "style")
    return dict(sorted(scores.items(), key=lambda score: sets.index(score[0].partition("/")[0])))
