"""The Pareto front of a sweep with two objectives."""

import math
from collections.abc import Iterable, Mapping

from pydantic import BaseModel

from raysr.records.folder import checkpoint_name
from raysr.records.scores import Mode
from raysr.records.trial import TrialRecord


class Candidate(BaseModel):
    """One weights file of a trial, and its score by each objective."""

    trial: str
    step: int
    weights: str
    scores: dict[str, float]


def candidates_of(trials: Iterable[TrialRecord], objectives: Mapping[str, Mode]) -> list[Candidate]:
    """With two objectives, each trial's best and last weights: a GAN's sharpest are often its last."""
    if not objectives:
        return []
    found: dict[tuple[str, int], Candidate] = {}
    counted = [trial for trial in trials if trial.best and not trial.left_short]
    for trial in counted:
        saved = trial.checkpoints.get("latest")
        for role, summary in (("best", trial.best or {}), ("last", trial.last or {})):
            scores = {score: summary.get(score) for score in objectives}
            known = {
                score: value for score, value in scores.items() if value is not None and not math.isnan(value)
            }
            step = int(summary.get("step") or 0)
            # The last weights can be newer or older than the last validation.
            held = role == "best" or (
                step == trial.steps and (saved is None or saved.endswith(checkpoint_name(step)))
            )
            if trial.status != "failed" and role in trial.weights and held and len(known) == len(scores):
                candidate = Candidate(trial=trial.id, step=step, weights=trial.weights[role], scores=known)
                found.setdefault((trial.id, step), candidate)
    return list(found.values())


def pareto_front(trials: Iterable[TrialRecord], objectives: Mapping[str, Mode]) -> list[Candidate]:
    """The candidates that no other beats by both objectives, from the best by the first."""

    def costs(candidate: Candidate) -> list[float]:
        return [candidate.scores[score] * (-1 if mode == "max" else 1) for score, mode in objectives.items()]

    front: list[Candidate] = []
    for candidate in sorted(candidates_of(trials, objectives), key=costs):
        if not front or costs(candidate)[1] < costs(front[-1])[1]:
            front.append(candidate)
    return front
