"""The marks on scores that flatter a model, because it has met their images."""

from collections.abc import Iterable

from raysr.records.exposure import Exposure
from raysr.records.result import NO_METRIC, RunRecord
from raysr.records.scores import ScoreKey
from raysr.records.trial import TrialRecord

MARKS: dict[Exposure | None, str] = {"chosen": "*", "trained": "!", None: ""}
_MEANINGS: dict[Exposure, str] = {
    "chosen": "scored on images that chose the model",
    "trained": "scored on images that it was trained on",
}


def legend(exposures: Iterable[Exposure | None]) -> str:
    """What the marks of these mean. Empty if there is none."""
    used = set(exposures)
    return "; ".join(f"{MARKS[way]} {meaning}" for way, meaning in _MEANINGS.items() if way in used)


def exposure_of(run: RunRecord, score: str) -> Exposure | None:
    """Of a validation score, which is `<set>/<metric>` or the first set's metric."""
    if run.metric == NO_METRIC:
        return None
    name = _set_of(run, score)
    if any(name in trial.trained_on for trial in run.trials):
        return "trained"
    return "chosen" if name in _deciding_sets(run) else None


def exposure_of_test(run: RunRecord, score: str) -> Exposure | None:
    described = run.test_sets.get(ScoreKey.parse(score).set)
    return described.exposure if described else None


def marked(run: RunRecord, score: str) -> str:
    """A validation score's name with its mark."""
    return score + MARKS[exposure_of(run, score)]


def marked_test(run: RunRecord, score: str) -> str:
    return score + MARKS[exposure_of_test(run, score)]


def legend_of(runs: Iterable[RunRecord]) -> str:
    """For any of the scores of these runs."""
    found: list[Exposure | None] = []
    for run in runs:
        found += [exposure_of(run, score) for score in (run.metric, *run.objectives)]
        found += [each.exposure for each in run.test_sets.values()]
        if any(trial.trained_on for trial in run.trials):
            found.append("trained")
    return legend(found)


def exposed_sets(run: RunRecord, trial: TrialRecord) -> dict[Exposure, list[str]]:
    """The names of the sets that have each mark. Those of test sets begin with `test/`."""
    chosen = [name for name in _deciding_sets(run) if name] if trial.last else []
    sets: dict[Exposure, list[str]] = {"chosen": chosen, "trained": list(trial.trained_on)}
    for name, described in run.test_sets.items():
        if described.exposure:
            sets[described.exposure].append(f"test/{name}")
    return sets


def _deciding_sets(run: RunRecord) -> list[str]:
    return list(dict.fromkeys(_set_of(run, score) for score in (run.metric, *run.objectives)))


def _set_of(run: RunRecord, score: str) -> str:
    """Empty until the run has a score."""
    if "/" in score:
        return ScoreKey.parse(score).set
    keys = (ScoreKey.parse(key) for trial in run.trials for key in trial.last or trial.best or ())
    return next((key.set for key in keys if key.set and key.metric == score), "")
