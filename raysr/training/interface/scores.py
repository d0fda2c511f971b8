"""How a style's `evaluate` and `baseline` are run, and what they may give."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from raysr.data.seeding import seeded
from raysr.errors import InputError, suggest
from raysr.records.reports import Scores
from raysr.records.scores import ScoreKey

if TYPE_CHECKING:
    from raysr.training.interface.style import Style


@contextmanager
def scoring(style: "Style[Any]") -> Iterator[None]:
    """Eval mode without gradients, with the generators seeded alike at every call."""
    components = style.components
    with components.evaluating(), seeded(components.device, style.config.seed, "evaluation"):
        yield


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
            near = suggest(
                name, declared if len(sets) > 1 else (ScoreKey.parse(each).metric for each in declared)
            )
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
    if missing := [key for key in needed if key not in scores]:
        key, name = missing[0], ScoreKey.parse(missing[0]).metric
        advice = (
            "The file's `metrics` asks for it: add `self.score_metrics(output, target)` to the scores."
            if name in config.metrics
            else "Return it, or take it out of the config's `scores`."
        )
        raise InputError(f"{origin} gave no '{key if len(sets) > 1 else name}'. {advice}", "style")
    return dict(sorted(scores.items(), key=lambda score: sets.index(ScoreKey.parse(score[0]).set)))
